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

TENSOR_OPERATORS = """
bipartite_match (dist_mat, match_type:str, dist_threshold:float) 2
box_clip (input, im_info)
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
