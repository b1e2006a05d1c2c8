# Written by `make api`. Do not edit.
# ruff: noqa
# fmt: off
# mypy: ignore-errors
from typing import Any as _Any
from mxgluon.symbol._symbol import Symbol as _A
from mxgluon.symbol import ( Activation as Activation, BatchNorm as BatchNorm, BilinearSampler as BilinearSampler, BlockGrad as BlockGrad, CTCLoss as CTCLoss, Cast as Cast, Concat as Concat,
Convolution as Convolution, Correlation as Correlation, Crop as Crop, Custom as Custom, Deconvolution as Deconvolution, Dropout as Dropout, ElementWiseSum as ElementWiseSum, Embedding as Embedding,
Flatten as Flatten, FullyConnected as FullyConnected, GridGenerator as GridGenerator, GroupNorm as GroupNorm, InstanceNorm as InstanceNorm, L2Normalization as L2Normalization, LRN as LRN,
LayerNorm as LayerNorm, LeakyReLU as LeakyReLU, LinearRegressionOutput as LinearRegressionOutput, LogisticRegressionOutput as LogisticRegressionOutput, MAERegressionOutput as MAERegressionOutput,
MakeLoss as MakeLoss, Pad as Pad, Pooling as Pooling, RMSNorm as RMSNorm, RNN as RNN, ROIPooling as ROIPooling, Reshape as Reshape, SVMOutput as SVMOutput, SequenceLast as SequenceLast,
SequenceMask as SequenceMask, SequenceReverse as SequenceReverse, SliceChannel as SliceChannel, Softmax as Softmax, SoftmaxActivation as SoftmaxActivation, SpatialTransformer as SpatialTransformer,
SwapAxis as SwapAxis, UpSampling as UpSampling, abs as abs, adam_update as adam_update, add as add, all_finite as all_finite, amp_cast as amp_cast, amp_multicast as amp_multicast, arccos as arccos,
arccosh as arccosh, arcsin as arcsin, arcsinh as arcsinh, arctan as arctan, arctanh as arctanh, argmax as argmax, argmax_channel as argmax_channel, argmin as argmin, argsort as argsort,
attention as attention, batch_dot as batch_dot, batch_take as batch_take, broadcast_add as broadcast_add, broadcast_axes as broadcast_axes, broadcast_div as broadcast_div,
broadcast_equal as broadcast_equal, broadcast_greater as broadcast_greater, broadcast_greater_equal as broadcast_greater_equal, broadcast_hypot as broadcast_hypot,
broadcast_lesser as broadcast_lesser, broadcast_lesser_equal as broadcast_lesser_equal, broadcast_like as broadcast_like, broadcast_logical_and as broadcast_logical_and,
broadcast_logical_or as broadcast_logical_or, broadcast_logical_xor as broadcast_logical_xor, broadcast_maximum as broadcast_maximum, broadcast_minimum as broadcast_minimum,
broadcast_minus as broadcast_minus, broadcast_mod as broadcast_mod, broadcast_mul as broadcast_mul, broadcast_not_equal as broadcast_not_equal, broadcast_power as broadcast_power,
broadcast_to as broadcast_to, cast_storage as cast_storage, cbrt as cbrt, ceil as ceil, choose_element_0index as choose_element_0index, clip as clip, col2im as col2im, cos as cos, cosh as cosh,
crop as crop, cumsum as cumsum, degrees as degrees, depth_to_space as depth_to_space, diag as diag, digamma as digamma, divide as divide, dot as dot, elemwise_add as elemwise_add,
elemwise_div as elemwise_div, elemwise_mul as elemwise_mul, elemwise_sub as elemwise_sub, erf as erf, erfinv as erfinv, exp as exp, expand_dims as expand_dims, expm1 as expm1,
fill_element_0index as fill_element_0index, fix as fix, flip as flip, floor as floor, ftml_update as ftml_update, ftrl_update as ftrl_update, gamma as gamma, gammaln as gammaln,
gather_nd as gather_nd, hard_sigmoid as hard_sigmoid, identity as identity, im2col as im2col, khatri_rao as khatri_rao, lamb_update_phase1 as lamb_update_phase1,
lamb_update_phase2 as lamb_update_phase2, linalg_det as linalg_det, linalg_extractdiag as linalg_extractdiag, linalg_extracttrian as linalg_extracttrian, linalg_gelqf as linalg_gelqf,
linalg_gemm as linalg_gemm, linalg_gemm2 as linalg_gemm2, linalg_inverse as linalg_inverse, linalg_makediag as linalg_makediag, linalg_maketrian as linalg_maketrian, linalg_potrf as linalg_potrf,
linalg_potri as linalg_potri, linalg_slogdet as linalg_slogdet, linalg_sumlogdiag as linalg_sumlogdiag, linalg_syevd as linalg_syevd, linalg_syrk as linalg_syrk, linalg_trmm as linalg_trmm,
linalg_trsm as linalg_trsm, log as log, log10 as log10, log1p as log1p, log2 as log2, log_softmax as log_softmax, logical_not as logical_not, masked_log_softmax as masked_log_softmax,
masked_softmax as masked_softmax, max as max, mean as mean, min as min, moments as moments, mp_lamb_update_phase1 as mp_lamb_update_phase1, mp_lamb_update_phase2 as mp_lamb_update_phase2,
mp_nag_mom_update as mp_nag_mom_update, mp_sgd_mom_update as mp_sgd_mom_update, mp_sgd_update as mp_sgd_update, multi_all_finite as multi_all_finite,
multi_mp_sgd_mom_update as multi_mp_sgd_mom_update, multi_mp_sgd_update as multi_mp_sgd_update, multi_sgd_mom_update as multi_sgd_mom_update, multi_sgd_update as multi_sgd_update,
multi_sum_sq as multi_sum_sq, multiply as multiply, nag_mom_update as nag_mom_update, nanprod as nanprod, nansum as nansum, negative as negative, norm as norm, one_hot as one_hot,
ones_like as ones_like, prod as prod, radians as radians, random_exponential as random_exponential, random_exponential_like as random_exponential_like, random_gamma as random_gamma,
random_gamma_like as random_gamma_like, random_generalized_negative_binomial as random_generalized_negative_binomial,
random_generalized_negative_binomial_like as random_generalized_negative_binomial_like, random_negative_binomial as random_negative_binomial,
random_negative_binomial_like as random_negative_binomial_like, random_normal_like as random_normal_like, random_poisson as random_poisson, random_poisson_like as random_poisson_like,
random_randint as random_randint, random_uniform_like as random_uniform_like, ravel_multi_index as ravel_multi_index, rcbrt as rcbrt, reciprocal as reciprocal, relu as relu, repeat as repeat,
reset_arrays as reset_arrays, reshape_like as reshape_like, rint as rint, rmsprop_update as rmsprop_update, rmspropalex_update as rmspropalex_update, rotary_embedding as rotary_embedding,
round as round, rsqrt as rsqrt, sample_exponential as sample_exponential, sample_gamma as sample_gamma, sample_generalized_negative_binomial as sample_generalized_negative_binomial,
sample_multinomial as sample_multinomial, sample_negative_binomial as sample_negative_binomial, sample_normal as sample_normal, sample_poisson as sample_poisson, sample_uniform as sample_uniform,
sample_unique_zipfian as sample_unique_zipfian, scatter_nd as scatter_nd, sgd_mom_update as sgd_mom_update, sgd_update as sgd_update, shape_array as shape_array, shuffle as shuffle,
sigmoid as sigmoid, sign as sign, signsgd_update as signsgd_update, signum_update as signum_update, sin as sin, sinh as sinh, size_array as size_array, slice_axis as slice_axis,
slice_like as slice_like, smooth_l1 as smooth_l1, softmax as softmax, softmax_cross_entropy as softmax_cross_entropy, softmin as softmin, softsign as softsign, sort as sort,
space_to_depth as space_to_depth, sparse_cross_entropy as sparse_cross_entropy, sqrt as sqrt, square as square, squeeze as squeeze, stack as stack, subtract as subtract, sum as sum, take as take,
tan as tan, tanh as tanh, tile as tile, topk as topk, transpose as transpose, trunc as trunc, unravel_index as unravel_index, where as where, write_cache as write_cache, zeros_like as zeros_like, )
from mxgluon.symbol.contrib import ( ctc_loss as ctc_loss, )
from mxgluon.symbol.op import ( BatchNorm_v1 as BatchNorm_v1, Convolution_v1 as Convolution_v1, Pooling_v1 as Pooling_v1, SoftmaxOutput as SoftmaxOutput, add_n as add_n,
broadcast_axis as broadcast_axis, broadcast_plus as broadcast_plus, broadcast_sub as broadcast_sub, cast as cast, concat as concat, flatten as flatten, make_loss as make_loss, max_axis as max_axis,
min_axis as min_axis, normal as normal, pad as pad, pick as pick, random_uniform as random_uniform, reshape as reshape, reverse as reverse, slice as slice, split as split,
stop_gradient as stop_gradient, sum_axis as sum_axis, swapaxes as swapaxes, )
def CuDNNBatchNorm(data=...,gamma=...,beta=...,moving_mean=...,moving_var=...,eps=0.001,momentum=0.9,fix_gamma=True,use_global_stats=False,output_mean_var=False,axis=1,cudnn_off=False,min_calib_range=None,max_calib_range=None,**kw)->_A:...
def adagrad_update(weight=...,grad=...,history=...,lr=...,epsilon=1e-07,wd=0.0,rescale_grad=1.0,clip_gradient=-1.0,**kw)->_A:...
def array(source_array=...,ctx=None,dtype=None)->_A:...
def csr_matrix(arg1=...,shape=None,ctx=None,dtype=None)->_A:...
def empty(stype=...,shape=...,ctx=None,dtype=None)->_A:...
def random_normal(loc=0.0,scale=1.0,shape=None,dtype=None,**kw)->_A:...
def retain(data=...,indices=...,**kw)->_A:...
def row_sparse_array(arg1=...,shape=None,ctx=None,dtype=None)->_A:...
def uniform(low=0.0,high=1.0,shape=None,dtype=None,**kw)->_A:...
def zeros(stype=...,shape=...,ctx=None,dtype=None,**common)->_A:...
