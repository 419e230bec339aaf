"""What operator set 2 adds to set 1. operators.py explains the notation."""

# Operators of set 1, with sizes that may be known only when the graph runs.
WIDENED_OPERATORS = """
fold (x, output_sizes:sizes, kernel_sizes:ints, strides:ints, paddings:ints, dilations:ints)
lp_pool2d (x, kernel_size:sizes, strides:sizes, paddings:ints, ceil_mode:bool, exclusive:bool,
    data_format:str, pooling_type:str, global_pooling:bool, adaptive:bool, padding_algorithm:str,
    norm_type:float)
max_pool2d_with_index max_pool3d_with_index (x, kernel_size:sizes, strides:sizes, paddings:ints,
    global_pooling:bool, adaptive:bool, ceil_mode:bool) 2
pool2d pool3d (x, kernel_size:sizes, strides:sizes, paddings:ints, ceil_mode:bool, exclusive:bool,
    data_format:str, pooling_type:str, global_pooling:bool, adaptive:bool, padding_algorithm:str)
"""

_DETECTION = """
affine_channel (x, scale, bias, data_layout:str)
bipartite_match (dist_mat, match_type:str, dist_threshold:float) 2
distribute_fpn_proposals (fpn_rois, rois_num:opt, min_level:int, max_level:int, refer_level:int,
    refer_scale:int, pixel_offset:bool) 3
generate_proposals (scores, bbox_deltas, im_shape, anchors, variances, pre_nms_top_n:int, post_nms_top_n:int,
    nms_thresh:float, min_size:float, eta:float, pixel_offset:bool) 3
matrix_nms (bboxes, scores, score_threshold:float, nms_top_k:int, keep_top_k:int, post_threshold:float,
    use_gaussian:bool, gaussian_sigma:float, background_label:int, normalized:bool) 3
multiclass_nms3 (bboxes, scores, rois_num:opt, score_threshold:float, nms_top_k:int, keep_top_k:int,
    nms_threshold:float, normalized:bool, nms_eta:float, background_label:int) 3
prior_box (input, image, min_sizes:floats, max_sizes:floats, aspect_ratios:floats, variances:floats,
    flip:bool, clip:bool, step_w:float, step_h:float, offset:float, min_max_aspect_ratios_order:bool) 2
psroi_pool (x, boxes, boxes_num:opt, pooled_height:int, pooled_width:int, output_channels:int,
    spatial_scale:float)
yolo_box (x, img_size, anchors:ints, class_num:int, conf_thresh:float, downsample_ratio:int, clip_bbox:bool,
    scale_x_y:float, iou_aware:bool, iou_aware_factor:float) 2
yolo_loss (x, gt_box, gt_label, gt_score:opt, anchors:ints, anchor_mask:ints, class_num:int,
    ignore_thresh:float, downsample_ratio:int, use_label_smooth:bool, scale_x_y:float)
"""

_QUANTIZATION = """
dequantize_linear quantize_linear (x, scale:opt, zero_point:opt, in_accum:opt, in_state:opt, quant_axis:int,
    bit_length:int, qmin:int, qmax:int, round_type:int, is_test:bool, only_observer:bool)
fake_channel_wise_dequantize_max_abs (x, scales:list, quant_bits:ints, quant_axis:int, x_num_col_dims:int)
fake_channel_wise_quantize_abs_max (x, bit_length:int, round_type:int, quant_axis:int, is_test:bool) 2
fake_channel_wise_quantize_dequantize_abs_max (x, bit_length:int, round_type:int, quant_axis:int) 2
fake_dequantize_max_abs (x, scale, max_range:float)
fake_quantize_abs_max fake_quantize_dequantize_abs_max (x, bit_length:int, round_type:int) 2
fake_quantize_dequantize_moving_average_abs_max fake_quantize_moving_average_abs_max (x, in_scale,
    in_accum:opt, in_state:opt, moving_rate:float, bit_length:int, is_test:bool, round_type:int) 4
"""

_OTHER = """
assign_value (shape:ints, dtype:dtype, values:floats)
dirichlet (alpha)
edit_distance (hyps, refs, hypslength:opt, refslength:opt, normalized:bool) 2
eig slogdet_v2 (x) 2
eigvals i0e i1e standard_gamma svdvals (x)
eigvalsh (x, uplo:str, is_test:bool) 2
fractional_max_pool2d fractional_max_pool3d (x, output_size:ints, kernel_size:ints, random_u:float,
    return_mask:bool) 2
gammaincc nextafter (x, y)
gaussian_inplace (x, mean:float, std:float, seed:int)
histogram (input, weight:opt, bins:int, min:float, max:float, density:bool)
hsigmoid_loss (x, label, w, bias:opt, path:opt, code:opt, num_classes:int, is_sparse:bool) 3
lstsq (x, y, rcond:scalar, driver:str) 4
lu (x, pivot:bool) 3
lu_solve (b, lu, pivots, trans:str)
lu_unpack (x, y, unpack_ludata:bool, unpack_pivots:bool) 3
matrix_rank (x, tol:float, use_default_tol:bool, hermitian:bool)
matrix_rank_atol_rtol (x, atol, rtol:opt, hermitian:bool)
matrix_rank_tol (x, atol_tensor, use_default_tol:bool, hermitian:bool)
multiplex (inputs:list, index)
polygamma (x, n:int)
range_v2 (start, end, step, dtype:dtype)
reduce_as (x, target)
segment_pool (x, segment_ids, pooltype:str)
send_u_recv (x, src_index, dst_index, reduce_op:str, out_size:sizes)
send_ue_recv (x, y, src_index, dst_index, message_op:str, reduce_op:str, out_size:sizes)
send_uv (x, y, src_index, dst_index, message_op:str)
shard_index (input, index_num:int, nshards:int, shard_id:int, ignore_value:int)
uniform_inplace (x, min:float, max:float, seed:int, diag_num:int, diag_step:int, diag_val:float)
uniform_random_batch_size_like (input, shape:ints, input_dim_idx:int, output_dim_idx:int, min:float,
    max:float, seed:int, diag_num:int, diag_step:int, diag_val:float, dtype:dtype)
unpool3d (x, indices, ksize:ints, strides:ints, paddings:ints, output_size:ints, data_format:str)
warprnnt (input, label, input_lengths, label_lengths, blank:int, fastemit_lambda:float)
"""

TENSOR_OPERATORS = _DETECTION + _QUANTIZATION + _OTHER
