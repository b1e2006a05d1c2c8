# Written by `make api`. Do not edit.
# ruff: noqa
# fmt: off
# mypy: ignore-errors
from typing import Any as _Any
from mxgluon.context import ( Context as Context, )
from mxgluon.symbol.contrib import ( cond as cond, foreach as foreach, while_loop as while_loop, )
from mxgluon.symbol.npx import ( image as image, random as random, )
from mxgluon.context import Context as _Device; Device = _Device; abs: _Any; activation: _Any; adam_update: _Any; adamw_update: _Any; adaptive_avg_pooling2d: _Any; add_n: _Any; all_finite: _Any;
allclose: _Any; amp_cast: _Any; amp_multicast: _Any; arange_like: _Any; arccos: _Any; arccosh: _Any; arcsin: _Any; arcsinh: _Any; arctan: _Any; arctanh: _Any; argmax: _Any; argmax_channel: _Any;
argmin: _Any; argsort: _Any; attention: _Any; batch_dot: _Any; batch_flatten: _Any; batch_norm: _Any; batch_norm_v1: _Any; batch_norm_with_relu: _Any; batch_take: _Any; bilinear_resize2d: _Any;
bilinear_sampler: _Any; bipartite_matching: _Any; block_grad: _Any; boolean_mask: _Any; box_decode: _Any; box_encode: _Any; box_iou: _Any; box_nms: _Any; box_non_maximum_suppression: _Any;
broadcast_add: _Any; broadcast_axes: _Any; broadcast_axis: _Any; broadcast_div: _Any; broadcast_equal: _Any; broadcast_greater: _Any; broadcast_greater_equal: _Any; broadcast_hypot: _Any;
broadcast_lesser: _Any; broadcast_lesser_equal: _Any; broadcast_like: _Any; broadcast_logical_and: _Any; broadcast_logical_or: _Any; broadcast_logical_xor: _Any; broadcast_maximum: _Any;
broadcast_minimum: _Any; broadcast_minus: _Any; broadcast_mod: _Any; broadcast_mul: _Any; broadcast_not_equal: _Any; broadcast_plus: _Any; broadcast_power: _Any; broadcast_sub: _Any;
broadcast_to: _Any; cast: _Any; cast_storage: _Any; cbrt: _Any; ceil: _Any; choose_element_0index: _Any; clip: _Any; col2im: _Any; concat: _Any; convolution: _Any; convolution_v1: _Any;
correlation: _Any; cos: _Any; cosh: _Any; cpu: _Any; cpu_pinned: _Any; crop: _Any; ctc_loss: _Any; cu_dnn_batch_norm: _Any; cumsum: _Any; current_context: _Any; current_device: _Any; custom: _Any;
deconvolution: _Any; deformable_convolution: _Any; deformable_psroi_pooling: _Any; degrees: _Any; depth_to_space: _Any; dequantize: _Any; dequantize_linear: _Any; diag: _Any; digamma: _Any;
div_sqrt_dim: _Any; dot: _Any; dropout: _Any; element_wise_sum: _Any; elemwise_add: _Any; elemwise_div: _Any; elemwise_mul: _Any; elemwise_sub: _Any; embedding: _Any; erf: _Any; erfinv: _Any;
exp: _Any; expand_dims: _Any; expm1: _Any; fft: _Any; fill_element_0index: _Any; fix: _Any; flatten: _Any; flip: _Any; floor: _Any; from_dlpack: _Any; from_numpy: _Any; ftml_update: _Any;
ftrl_update: _Any; fully_connected: _Any; gamma: _Any; gammaln: _Any; gather_nd: _Any; get_gpu_count: _Any; get_gpu_memory: _Any; getenv: _Any; getnnz: _Any; gpu: _Any; gpu_memory_info: _Any;
gradientmultiplier: _Any; grid_generator: _Any; group_adagrad_update: _Any; group_norm: _Any; hard_sigmoid: _Any; identity: _Any; ifft: _Any; im2col: _Any; index_add: _Any; index_array: _Any;
index_copy: _Any; index_update: _Any; instance_norm: _Any; interleaved_matmul_encdec_qk: _Any; interleaved_matmul_encdec_valatt: _Any; interleaved_matmul_selfatt_qk: _Any;
interleaved_matmul_selfatt_valatt: _Any; is_np_array: _Any; is_np_shape: _Any; isfinite: _Any; isinf: _Any; isnan: _Any; khatri_rao: _Any; l2_normalization: _Any; lamb_update_phase1: _Any;
lamb_update_phase2: _Any; layer_norm: _Any; leaky_relu: _Any; linalg_det: _Any; linalg_extractdiag: _Any; linalg_extracttrian: _Any; linalg_gelqf: _Any; linalg_gemm: _Any; linalg_gemm2: _Any;
linalg_inverse: _Any; linalg_makediag: _Any; linalg_maketrian: _Any; linalg_potrf: _Any; linalg_potri: _Any; linalg_slogdet: _Any; linalg_sumlogdiag: _Any; linalg_syevd: _Any; linalg_syrk: _Any;
linalg_trmm: _Any; linalg_trsm: _Any; linear_regression_output: _Any; load: _Any; log: _Any; log10: _Any; log1p: _Any; log2: _Any; log_softmax: _Any; logical_not: _Any;
logistic_regression_output: _Any; lrn: _Any; mae_regression_output: _Any; make_loss: _Any; masked_log_softmax: _Any; masked_softmax: _Any; max: _Any; max_axis: _Any; mean: _Any; min: _Any;
min_axis: _Any; modulated_deformable_convolution: _Any; moments: _Any; mp_adamw_update: _Any; mp_lamb_update_phase1: _Any; mp_lamb_update_phase2: _Any; mp_nag_mom_update: _Any;
mp_sgd_mom_update: _Any; mp_sgd_update: _Any; multi_adamw_update: _Any; multi_all_finite: _Any; multi_mp_adamw_update: _Any; multi_mp_sgd_mom_update: _Any; multi_mp_sgd_update: _Any;
multi_proposal: _Any; multi_sgd_mom_update: _Any; multi_sgd_update: _Any; multi_sum_sq: _Any; multibox_detection: _Any; multibox_prior: _Any; multibox_target: _Any; nag_mom_update: _Any;
nanprod: _Any; nansum: _Any; negative: _Any; nonzero: _Any; norm: _Any; normal: _Any; np_array: _Any; np_shape: _Any; num_gpus: _Any; one_hot: _Any; ones_like: _Any; pad: _Any; pick: _Any;
pooling: _Any; pooling_v1: _Any; prod: _Any; proposal: _Any; psroi_pooling: _Any; quadratic: _Any; quantization_grid: _Any; quantize: _Any; quantize_linear: _Any; quantize_v2: _Any; radians: _Any;
rand_zipfian: _Any; random_exponential: _Any; random_exponential_like: _Any; random_gamma: _Any; random_gamma_like: _Any; random_generalized_negative_binomial: _Any;
random_generalized_negative_binomial_like: _Any; random_negative_binomial: _Any; random_negative_binomial_like: _Any; random_normal: _Any; random_normal_like: _Any; random_poisson: _Any;
random_poisson_like: _Any; random_randint: _Any; random_uniform: _Any; random_uniform_like: _Any; ravel_multi_index: _Any; rcbrt: _Any; reciprocal: _Any; relu: _Any; repeat: _Any; requantize: _Any;
reset_arrays: _Any; reset_np: _Any; reshape: _Any; reshape_like: _Any; reverse: _Any; rint: _Any; rms_norm: _Any; rmsprop_update: _Any; rmspropalex_update: _Any; rnn: _Any; roi_align: _Any;
roi_pooling: _Any; rotary_embedding: _Any; round: _Any; round_ste: _Any; rsqrt: _Any; sample_exponential: _Any; sample_gamma: _Any; sample_generalized_negative_binomial: _Any;
sample_multinomial: _Any; sample_negative_binomial: _Any; sample_normal: _Any; sample_poisson: _Any; sample_uniform: _Any; sample_unique_zipfian: _Any; save: _Any; savez: _Any; scatter_nd: _Any;
seed: _Any; sequence_last: _Any; sequence_mask: _Any; sequence_reverse: _Any; set_np: _Any; set_np_shape: _Any; setenv: _Any; sgd_mom_update: _Any; sgd_update: _Any; shape_array: _Any; shuffle: _Any;
sigmoid: _Any; sign: _Any; sign_ste: _Any; signsgd_update: _Any; signum_update: _Any; sin: _Any; sinh: _Any; size_array: _Any; slice: _Any; slice_axis: _Any; slice_channel: _Any; slice_like: _Any;
smooth_l1: _Any; softmax: _Any; softmax_activation: _Any; softmax_cross_entropy: _Any; softmax_output: _Any; softmin: _Any; softsign: _Any; sort: _Any; space_to_depth: _Any;
sparse_cross_entropy: _Any; sparse_embedding: _Any; spatial_transformer: _Any; split: _Any; sqrt: _Any; square: _Any; squeeze: _Any; stack: _Any; stop_gradient: _Any; sum: _Any; sum_axis: _Any;
svm_output: _Any; swap_axis: _Any; swapaxes: _Any; sync_batch_norm: _Any; take: _Any; tan: _Any; tanh: _Any; tile: _Any; to_dlpack_for_read: _Any; to_dlpack_for_write: _Any; topk: _Any;
transpose: _Any; trunc: _Any; uniform: _Any; unpack_weight: _Any; unravel_index: _Any; up_sampling: _Any; use_np: _Any; use_np_array: _Any; use_np_shape: _Any; waitall: _Any; where: _Any;
write_cache: _Any; zeros_like: _Any;
