"""Every operator that a graph may hold.

An entry names operators, then the arguments that they share, each with its `Kind` unless it is a tensor,
then the number of results if that is not one. The order of the arguments is that of Paddle's kernel.
Stored graphs depend on the entries, so one may be added or take more, but never changed or removed.
"""

GENERAL = """
abs acos acosh angle as_complex as_real asin asinh assign atan atanh bernoulli bitwise_not ceil conj cos cosh
    det digamma erf erfinv exp expm1 floor gammaln hardswish i0 i1 imag inverse is_empty isfinite isinf isnan
    lgamma log log10 log1p log2 logical_not logsigmoid mean_all numel poisson real reciprocal relu relu6 rint
    rsqrt sigmoid sign silu sin sinh slogdet softsign sqrt square squared_l2_norm swish tan tanh tanh_shrink
    (x)
accuracy (x, indices, label) 3
add atan2 bitwise_and bitwise_or bitwise_xor bmm copysign divide dot elementwise_pow equal equal_all
    floor_divide fmax fmin greater_equal greater_than heaviside kron less_equal less_than logical_and
    logical_or logical_xor maximum minimum multiply not_equal remainder solve subtract trunc_divide (x, y)
add_n meshgrid (inputs:list)
addmm baddbmm (input, x, y, beta:float, alpha:float)
affine_grid (input, output_shape:sizes, align_corners:bool)
all amax amin any (x, axis:sizes, keepdim:bool)
allclose isclose (x, y, rtol:scalar, atol:scalar, equal_nan:bool)
arange (start, end, step, dtype:dtype)
argmax argmin (x, axis:scalar, keepdims:bool, flatten:bool, dtype:dtype)
argsort (x, axis:int, descending:bool, stable:bool) 2
assign_value (shape:ints, dtype:dtype, values:floats)
assign_value_ (output, shape:ints, dtype:dtype, values:floats)
batch_norm (x, mean, variance, scale:opt, bias:opt, is_test:bool, momentum:float, epsilon:float,
    data_format:str, use_global_stats:bool, trainable_statistics:bool) 6
bce_loss (input, label)
bicubic_interp bilinear_interp linear_interp nearest_interp trilinear_interp (x, out_size:opt,
    size_tensor:optlist, scale_tensor:opt, data_format:str, out_d:int, out_h:int, out_w:int, scale:floats,
    interp_method:str, align_corners:bool, align_mode:int)
bilinear (x, y, weight, bias:opt)
bincount (x, weights:opt, minlength:scalar)
binomial (count, prob)
bitwise_left_shift bitwise_right_shift (x, y, is_arithmetic:bool)
box_coder (prior_box, prior_box_var:opt, target_box, code_type:str, box_normalized:bool, axis:int,
    variance:floats)
broadcast_tensors (input:list)
cast (x, dtype:dtype)
celu elu (x, alpha:float)
channel_shuffle (x, groups:int, data_format:str)
cholesky (x, upper:bool)
cholesky_solve (x, y, upper:bool)
clip (x, min:scalar, max:scalar)
clip_by_norm (x, max_norm:float)
complex (real, imag)
concat (x:list, axis:scalar)
conv2d (input, filter, strides:ints, paddings:ints, padding_algorithm:str, dilations:ints, groups:int,
    data_format:str)
conv2d_transpose depthwise_conv2d_transpose (x, filter, strides:ints, paddings:ints, output_padding:ints,
    output_size:sizes, padding_algorithm:str, groups:int, dilations:ints, data_format:str)
conv3d depthwise_conv2d (input, filter, strides:ints, paddings:ints, padding_algorithm:str, groups:int,
    dilations:ints, data_format:str)
conv3d_transpose (x, filter, strides:ints, paddings:ints, output_padding:ints, output_size:sizes,
    padding_algorithm:str, groups:int, dilations:ints, data_format:str)
crop (x, shape:sizes, offsets:sizes)
cross (x, y, axis:int)
cross_entropy_with_softmax (input, label, soft_label:bool, use_softmax:bool, numeric_stable_mode:bool,
    ignore_index:int, axis:int) 2
cummax cummin (x, axis:int, dtype:dtype) 2
cumprod (x, dim:int, exclusive:bool, reverse:bool)
cumsum (x, axis:scalar, flatten:bool, exclusive:bool, reverse:bool)
deformable_conv (x, offset, filter, mask:opt, strides:ints, paddings:ints, dilations:ints,
    deformable_groups:int, groups:int, im2col_step:int)
depthwise_conv2d_bias (input, filter, bias:opt, strides:ints, paddings:ints, padding_algorithm:str,
    groups:int, dilations:ints, data_format:str)
diag (x, offset:int, padding_value:float)
diag_embed (input, offset:int, dim1:int, dim2:int)
diagonal trace (x, offset:int, axis1:int, axis2:int)
dirichlet (alpha)
dist (x, y, p:float)
dropout (x, seed_tensor:opt, p:scalar, is_test:bool, mode:str, seed:int, fix_seed:bool)
edit_distance (hyps, refs, hypslength:opt, refslength:opt, normalized:bool) 2
eig slogdet_v2 (x) 2
eigh (x, UPLO:str) 2
eigvals i0e i1e standard_gamma svdvals (x)
eigvalsh (x, uplo:str, is_test:bool) 2
einsum (x:list, equation:str) 3
embedding (x, weight, padding_idx:int, sparse:bool)
embedding_with_scaled_gradient (x, weight, padding_idx:int)
empty (shape:sizes, dtype:dtype)
empty_like (x, dtype:dtype)
expand reshape (x, shape:sizes)
expand_as (x, y:opt, target_shape:ints)
exponential_ (x, lam:float)
eye (num_rows:scalar, num_columns:scalar, dtype:dtype)
fft_c2c (x, axes:ints, normalization:str, forward:bool)
fft_c2r (x, axes:ints, normalization:str, forward:bool, last_dim_size:int)
fft_r2c (x, axes:ints, normalization:str, forward:bool, onesided:bool)
fill (x, value:scalar)
fill_diagonal (x, value:float, offset:int, wrap:bool)
fill_diagonal_tensor (x, y, offset:int, dim1:int, dim2:int)
flatten (x, start_axis:int, stop_axis:int)
flip (x, axis:sizes)
fold (x, output_sizes:sizes, kernel_sizes:ints, strides:ints, paddings:ints, dilations:ints)
fractional_max_pool2d fractional_max_pool3d (x, output_size:ints, kernel_size:ints, random_u:float,
    return_mask:bool) 2
frame (x, frame_length:int, hop_length:int, axis:int)
frobenius_norm (x, axis:sizes, keep_dim:bool, reduce_all:bool)
full (shape:sizes, value:scalar, dtype:dtype)
full_batch_size_like (input, shape:ints, dtype:dtype, value:scalar, input_dim_idx:int, output_dim_idx:int)
full_int_array (value:ints, dtype:dtype)
full_like (x, value:scalar, dtype:dtype)
full_with_tensor (value, shape:sizes, dtype:dtype)
fused_softmax_mask_upper_triangle (X)
gammaincc nextafter (x, y)
gather (x, index, axis:scalar)
gather_nd index_sample (x, index)
gather_tree (ids, parents)
gaussian (shape:sizes, mean:float, std:float, seed:int, dtype:dtype)
gaussian_inplace (x, mean:float, std:float, seed:int)
gelu (x, approximate:bool)
grid_sample (x, grid, mode:str, padding_mode:str, align_corners:bool)
group_norm (x, scale:opt, bias:opt, epsilon:float, groups:int, data_format:str)
gumbel_softmax (x, temperature:float, hard:bool, axis:int)
hardshrink nms softshrink (x, threshold:float)
hardsigmoid (x, slope:float, offset:float)
hardtanh (x, t_min:float, t_max:float)
hinge_loss (logits, labels)
histogram (input, weight:opt, bins:int, min:float, max:float, density:bool)
hsigmoid_loss (x, label, w, bias:opt, path:opt, code:opt, num_classes:int, is_sparse:bool) 3
huber_loss (input, label, delta:float)
increment (x, value:float)
index_add (x, index, add_value, axis:int)
index_put (x, indices:list, value, accumulate:bool)
index_select (x, index, axis:int)
instance_norm (x, scale:opt, bias:opt, epsilon:float)
kldiv_loss (x, label, reduction:str, log_target:bool)
kthvalue (x, k:int, axis:int, keepdim:bool) 2
l1_norm (x)
label_smooth (label, prior_dist:opt, epsilon:float)
layer_norm (x, scale:opt, bias:opt, epsilon:float, begin_norm_axis:int)
leaky_relu (x, negative_slope:float)
lerp (x, y, weight)
linear_v2 (input, weight, bias, transpose_weight:bool)
linspace (start, stop, number, dtype:dtype)
log_loss (input, label, epsilon:float)
log_softmax softmax (x, axis:int)
logcumsumexp (x, axis:int, flatten:bool, exclusive:bool, reverse:bool)
logit (x, eps:float)
logspace (start, stop, num, base, dtype:dtype)
logsumexp (x, axis:ints, keepdim:bool, reduce_all:bool)
lp_pool2d (x, kernel_size:sizes, strides:sizes, paddings:ints, ceil_mode:bool, exclusive:bool,
    data_format:str, pooling_type:str, global_pooling:bool, adaptive:bool, padding_algorithm:str,
    norm_type:float)
lstsq (x, y, rcond:scalar, driver:str) 4
lu (x, pivot:bool) 3
lu_solve (b, lu, pivots, trans:str)
lu_unpack (x, y, unpack_ludata:bool, unpack_pivots:bool) 3
masked_fill (x, mask, value)
masked_select (x, mask)
matmul (x, y, transpose_x:bool, transpose_y:bool)
matrix_power (x, n:int)
matrix_rank (x, tol:float, use_default_tol:bool, hermitian:bool)
matrix_rank_atol_rtol (x, atol, rtol:opt, hermitian:bool)
matrix_rank_tol (x, atol_tensor, use_default_tol:bool, hermitian:bool)
max mean min (x, axis:sizes, keepdim:bool)
max_pool2d_with_index max_pool3d_with_index (x, kernel_size:sizes, strides:sizes, paddings:ints,
    global_pooling:bool, adaptive:bool, ceil_mode:bool) 2
max_with_index min_with_index (x, dim:scalar, keepdim:bool, flatten:bool) 2
maxout (x, groups:int, axis:int)
median nanmedian (x, axis:sizes, keepdim:bool, mode:str) 2
mish (x, lambda:float)
mode (x, axis:int, keepdim:bool) 2
multi_dot (x:list)
multinomial (x, num_samples:scalar, replacement:bool)
multiplex (inputs:list, index)
mv (x, vec)
nansum sum (x, axis:sizes, dtype:dtype, keepdim:bool)
nll_loss (input, label, weight:opt, ignore_index:int, reduction:str) 2
nonzero (condition)
norm (x, axis:int, epsilon:float, is_test:bool) 2
one_hot (x, num_classes:scalar)
overlap_add (x, hop_length:int, axis:int)
p_norm (x, porder:float, axis:int, epsilon:float, keepdim:bool, asvector:bool)
pad (x, paddings:ints, pad_value:scalar)
pad3d (x, paddings:sizes, mode:str, pad_value:float, data_format:str)
pixel_shuffle (x, upscale_factor:int, data_format:str)
pixel_unshuffle (x, downscale_factor:int, data_format:str)
polygamma (x, n:int)
pool2d pool3d (x, kernel_size:sizes, strides:sizes, paddings:ints, ceil_mode:bool, exclusive:bool,
    data_format:str, pooling_type:str, global_pooling:bool, adaptive:bool, padding_algorithm:str)
pow (x, y:scalar)
prelu (x, alpha, data_format:str, mode:str)
prod (x, axis:sizes, keepdim:bool, reduce_all:bool)
put_along_axis (arr, indices, values, axis:int, reduce:str, include_self:bool)
qr (x, mode:str) 2
randint (low:int, high:int, shape:sizes, dtype:dtype)
randperm (n:int, dtype:dtype)
range_v2 (start, end, step, dtype:dtype)
reduce_as (x, target)
renorm (x, p:float, axis:int, max_norm:float)
repeat_interleave (x, repeats:int, axis:int, output_size:int)
repeat_interleave_with_tensor_index (x, repeats, axis:int, output_size:int)
rms_norm (x, scale:opt, normalized_shape:ints, epsilon:float) 2
rnn (x, pre_state:list, weight_list:list, sequence_length:opt, dropout_state_in, dropout_prob:float,
    is_bidirec:bool, input_size:int, hidden_size:int, num_layers:int, mode:str, seed:int, is_test:bool) 3
roi_align (x, boxes, boxes_num:opt, pooled_height:int, pooled_width:int, spatial_scale:float,
    sampling_ratio:int, aligned:bool)
roi_pool (x, boxes, boxes_num:opt, pooled_height:int, pooled_width:int, spatial_scale:float)
roll (x, shifts:sizes, axis:ints)
round (x, decimals:int)
rrelu (x, lower:float, upper:float, is_test:bool)
scale (x, scale:scalar, bias:scalar, bias_after_scale:bool)
scatter (x, index, updates, overwrite:bool)
scatter_nd_add (x, index, updates)
searchsorted (sorted_sequence, values, out_int32:bool, right:bool)
segment_pool (x, segment_ids, pooltype:str)
selu (x, scale:float, alpha:float)
send_u_recv (x, src_index, dst_index, reduce_op:str, out_size:sizes)
send_ue_recv (x, y, src_index, dst_index, message_op:str, reduce_op:str, out_size:sizes)
send_uv (x, y, src_index, dst_index, message_op:str)
sequence_mask (x, max_len:scalar, out_dtype:dtype)
set_value (x, starts:sizes, ends:sizes, steps:sizes, axes:ints, decrease_axes:ints, none_axes:ints,
    shape:ints, values:floats)
set_value_with_tensor (x, values, starts:sizes, ends:sizes, steps:sizes, axes:ints, decrease_axes:ints,
    none_axes:ints)
shape shape64 trunc (input)
shard_index (input, index_num:int, nshards:int, shard_id:int, ignore_value:int)
sigmoid_cross_entropy_with_logits (x, label, pos_weight:opt, normalize:bool, ignore_index:int)
slice (input, axes:ints, starts:sizes, ends:sizes, infer_flags:ints, decrease_axis:ints)
softplus (x, beta:float, threshold:float)
spectral_norm (weight, u, v, dim:int, power_iters:int, eps:float)
split (x, sections:sizes, axis:scalar)
split_with_num (x, num:int, axis:scalar)
squeeze unsqueeze (x, axis:sizes)
stack (x:list, axis:int)
stanh (x, scale_a:float, scale_b:float)
std var (x, axis:ints, keepdim:bool, unbiased:bool, correction:float)
stft (x, window, n_fft:int, hop_length:int, normalized:bool, onesided:bool)
strided_slice (x, axes:ints, starts:sizes, ends:sizes, strides:sizes)
svd (x, full_matrices:bool) 3
swiglu (x, y:opt)
take_along_axis (arr, indices, axis:int)
temporal_shift (x, seg_num:int, shift_ratio:float, data_format:str)
thresholded_relu (x, threshold:float, value:float)
tile (x, repeat_times:sizes)
topk (x, k:scalar, axis:int, largest:bool, sorted:bool) 2
transpose (x, perm:ints)
triangular_solve (x, y, upper:bool, transpose:bool, unitriangular:bool)
tril triu (x, diagonal:int)
tril_indices (rows:int, cols:int, offset:int, dtype:dtype)
triu_indices (row:int, col:int, offset:int, dtype:dtype)
truncated_gaussian_random (shape:ints, mean:float, std:float, seed:int, a:float, b:float, dtype:dtype)
unbind (input, axis:int)
unfold (x, kernel_sizes:ints, strides:ints, paddings:ints, dilations:ints)
uniform (shape:sizes, dtype:dtype, min:scalar, max:scalar, seed:int)
uniform_inplace (x, min:float, max:float, seed:int, diag_num:int, diag_step:int, diag_val:float)
uniform_random_batch_size_like (input, shape:ints, input_dim_idx:int, output_dim_idx:int, min:float,
    max:float, seed:int, diag_num:int, diag_step:int, diag_val:float, dtype:dtype)
unique (x, return_index:bool, return_inverse:bool, return_counts:bool, axis:ints, dtype:dtype) 4
unique_consecutive (x, return_inverse:bool, return_counts:bool, axis:ints, dtype:dtype) 3
unpool (x, indices, ksize:ints, strides:ints, padding:ints, output_size:sizes, data_format:str)
unpool3d (x, indices, ksize:ints, strides:ints, paddings:ints, output_size:ints, data_format:str)
unstack (x, axis:int, num:int)
viterbi_decode (potentials, transition_params, lengths, include_bos_eos_tag:bool) 2
warpctc (logits, label, logits_length:opt, labels_length:opt, blank:int, norm_by_times:bool)
warprnnt (input, label, input_lengths, label_lengths, blank:int, fastemit_lambda:float)
where (condition, x, y)
"""

DETECTION = """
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

QUANTIZATION = """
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

# What Paddle 3 no longer has. Most of these take or return a `Ragged`.
OF_PADDLE_1 = """
anchor_generator (input, anchor_sizes:floats, aspect_ratios:floats, variances:floats, stride:floats,
    offset:float) 2
batch_size lengths_of rows sequence_reverse (x)
box_clip (input, im_info)
collect_fpn_proposals (rois:list, scores:list, post_nms_topN:int)
crf_decoding (emission, transition, length:opt)
detections_v1 with_lengths (x, lengths)
generate_proposals_v1 (scores, bbox_deltas, im_info, anchors, variances, pre_nms_topN:int, post_nms_topN:int,
    nms_thresh:float, min_size:float, eta:float) 2
gru (input, weight, bias:opt, h0:opt, activation:str, gate_activation:str, is_reverse:bool, origin_mode:bool)
lod_reset (x, y:opt, target_lod:ints)
lstm (input, weight, bias, h0:opt, c0:opt, projection:opt, use_peepholes:bool, is_reverse:bool,
    gate_activation:str, cell_activation:str, candidate_activation:str, proj_activation:str, cell_clip:float,
    proj_clip:float) 2
sequence_conv (x, filter, contextLength:int, contextStart:int)
sequence_expand (x, y)
sequence_pad (x, pad_value, padded_length:int) 2
sequence_pool (x, pooltype:str, pad_value:float)
sequence_unpad (x, length)
with_lengths_of (x, like:list)
yolo_box_v1 (x, img_size, anchors:ints, class_num:int, conf_thresh:float, downsample_ratio:int,
    clip_bbox:bool, scale_x_y:float) 2
"""

# Each computes what its namesake without _v1 does. They differ in the gradient at a tie, and
# `reshape_v1` in that a 0 copies a size of an empty tensor too.
OLD_CONVENTIONS = """
leaky_relu_v1 (x, negative_slope:float)
max_v1 min_v1 (x, axis:sizes, keepdim:bool)
maximum_v1 minimum_v1 (x, y)
reshape_v1 (x, shape:sizes)
"""

# Control flow, lists of tensors, and what cannot run. Their number of results is the step's own.
STRUCTURAL = """
array_length assign_array unpack (x:list)
array_pop (input:list, index:int)
array_read (array:list, i)
array_sizes array_to_tensor (x:list, axis:int, use_stack:bool)
array_write (array:list, x, i)
assert if (cond)
create_array rnn_scratch ()
alias detach (x)
fail (reason:str, operands:list)
select_input (cond, x:list)
slice_array (input:list, starts:sizes, ends:sizes)
slice_array_dense (input:list, starts:sizes)
unset (name:str)
unsupported (feature:str, operands:list)
while (cond, carried:list)
"""
