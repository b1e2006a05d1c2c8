// The parts of the CUDA driver, cuBLASLt and cuDNN that we call, declared here so that building needs no
// toolkit.
//
// Names are NVIDIA's. Handles and device addresses are `void*`, and enums are `int`. A test reads this file
// and checks every constant, structure and signature against NVIDIA's headers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

namespace mxgluon::cuda {

// A shared library that stays loaded.
class Library {
 public:
  Library(const std::string& file, const char* explainer);
  void* find(const char* name) const;
  [[noreturn]] void fail(const char* function, int status) const;

 private:
  std::string file_;
  void* handle_;
  const char* explainer_;  // the function that puts a status into words
};

// A function that returns a status. Calling it throws unless that is zero.
template <class... Arguments>
class Entry {
 public:
  Entry(const Library& library, const char* name)
      : attempt(reinterpret_cast<int (*)(Arguments...)>(library.find(name))),
        library_(library),
        name_(name) {}

  void operator()(Arguments... arguments) const {
    if (const int status = attempt(arguments...)) library_.fail(name_, status);
  }

  int (*const attempt)(Arguments...);

 private:
  const Library& library_;
  const char* name_;
};

// clang-format off
constexpr int CUDA_ERROR_OUT_OF_MEMORY = 2;
constexpr int CUDA_ERROR_NOT_INITIALIZED = 3;
constexpr int CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16;
constexpr int CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75;
constexpr int CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76;
constexpr int CU_MEMHOSTALLOC_PORTABLE = 1;
constexpr int CU_MEMHOSTALLOC_DEVICEMAP = 2;
constexpr int CU_POINTER_ATTRIBUTE_MEMORY_TYPE = 2;
constexpr int CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9;
constexpr int CU_STREAM_NON_BLOCKING = 1;
constexpr int CU_STREAM_CAPTURE_MODE_RELAXED = 2;
constexpr int CU_STREAM_SET_CAPTURE_DEPENDENCIES = 1;
constexpr int CU_EVENT_DISABLE_TIMING = 2;
constexpr int CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION = 6;

struct CUlaunchAttribute {
  int id;
  alignas(8) int value[16];
};

struct CUlaunchConfig {
  unsigned gridDimX, gridDimY, gridDimZ, blockDimX, blockDimY, blockDimZ, sharedMemBytes;
  void* hStream;
  CUlaunchAttribute* attrs;
  unsigned numAttrs;
};

struct Driver {
  Library library{"libcuda.so.1", "cuGetErrorString"};
  Entry<unsigned> cuInit{library, "cuInit"};
  Entry<int*> cuDriverGetVersion{library, "cuDriverGetVersion"};
  Entry<int*> cuDeviceGetCount{library, "cuDeviceGetCount"};
  Entry<int*, int> cuDeviceGet{library, "cuDeviceGet"};
  Entry<char*, int, int> cuDeviceGetName{library, "cuDeviceGetName"};
  Entry<int*, int, int> cuDeviceGetAttribute{library, "cuDeviceGetAttribute"};
  Entry<void**, int> cuDevicePrimaryCtxRetain{library, "cuDevicePrimaryCtxRetain"};
  Entry<void**> cuCtxGetCurrent{library, "cuCtxGetCurrent"};
  Entry<void*> cuCtxSetCurrent{library, "cuCtxSetCurrent"};
  Entry<size_t*, size_t*> cuMemGetInfo{library, "cuMemGetInfo_v2"};
  Entry<void**, size_t> cuMemAlloc{library, "cuMemAlloc_v2"};
  Entry<void*> cuMemFree{library, "cuMemFree_v2"};
  Entry<void**, size_t, unsigned> cuMemHostAlloc{library, "cuMemHostAlloc"};
  Entry<void*> cuMemFreeHost{library, "cuMemFreeHost"};
  Entry<void*, int, const void*> cuPointerGetAttribute{library, "cuPointerGetAttribute"};
  Entry<void*, const void*, size_t, void*> cuMemcpyHtoDAsync{library, "cuMemcpyHtoDAsync_v2"};
  Entry<void*, const void*, size_t, void*> cuMemcpyDtoHAsync{library, "cuMemcpyDtoHAsync_v2"};
  Entry<void*, const void*, size_t, void*> cuMemcpyDtoDAsync{library, "cuMemcpyDtoDAsync_v2"};
  Entry<void*, unsigned char, size_t, void*> cuMemsetD8Async{library, "cuMemsetD8Async"};
  Entry<void**, const void*> cuModuleLoadData{library, "cuModuleLoadData"};
  Entry<void**, void*, const char*> cuModuleGetFunction{library, "cuModuleGetFunction"};
  Entry<int*, void*, int, size_t> cuOccupancyMaxActiveBlocksPerMultiprocessor{library, "cuOccupancyMaxActiveBlocksPerMultiprocessor"};
  Entry<const CUlaunchConfig*, void*, void**, void**> cuLaunchKernelEx{library, "cuLaunchKernelEx"};
  Entry<void**, unsigned> cuStreamCreate{library, "cuStreamCreate"};
  Entry<void*> cuStreamDestroy{library, "cuStreamDestroy_v2"};
  Entry<void*> cuStreamSynchronize{library, "cuStreamSynchronize"};
  Entry<void*, void*, unsigned> cuStreamWaitEvent{library, "cuStreamWaitEvent"};
  Entry<void*, int> cuStreamBeginCapture{library, "cuStreamBeginCapture_v2"};
  Entry<void*, void**> cuStreamEndCapture{library, "cuStreamEndCapture"};
  Entry<void*, int*, uint64_t*, void**, void* const**, const void**, size_t*> cuStreamGetCaptureInfo{library, "cuStreamGetCaptureInfo_v3"};
  Entry<void*, void**, const void*, size_t, unsigned> cuStreamUpdateCaptureDependencies{library, "cuStreamUpdateCaptureDependencies_v2"};
  Entry<void**, void*, unsigned long long> cuGraphInstantiateWithFlags{library, "cuGraphInstantiateWithFlags"};
  Entry<void*, void*> cuGraphLaunch{library, "cuGraphLaunch"};
  Entry<void*> cuGraphDestroy{library, "cuGraphDestroy"};
  Entry<void*> cuGraphExecDestroy{library, "cuGraphExecDestroy"};
  Entry<void**, unsigned> cuEventCreate{library, "cuEventCreate"};
  Entry<void*> cuEventDestroy{library, "cuEventDestroy_v2"};
  Entry<void*, void*> cuEventRecord{library, "cuEventRecord"};
  Entry<void*> cuEventSynchronize{library, "cuEventSynchronize"};
  Entry<float*, void*, void*> cuEventElapsedTime{library, "cuEventElapsedTime"};
};

constexpr int CUDA_R_32F = 0;
constexpr int CUDA_R_64F = 1;
constexpr int CUDA_R_16F = 2;
constexpr int CUDA_R_16BF = 14;
constexpr int CUBLAS_OP_N = 0;
constexpr int CUBLAS_OP_T = 1;
constexpr int CUBLAS_COMPUTE_32F = 68;
constexpr int CUBLAS_COMPUTE_64F = 70;
constexpr int CUBLAS_COMPUTE_32F_FAST_TF32 = 77;
constexpr int CUBLASLT_MATMUL_DESC_TRANSA = 3;
constexpr int CUBLASLT_MATMUL_DESC_TRANSB = 4;
constexpr int CUBLASLT_MATMUL_DESC_EPILOGUE = 7;
constexpr int CUBLASLT_MATMUL_DESC_BIAS_POINTER = 8;
constexpr int CUBLASLT_EPILOGUE_DEFAULT = 1;
constexpr int CUBLASLT_EPILOGUE_RELU = 2;
constexpr int CUBLASLT_EPILOGUE_BIAS = 4;
constexpr int CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT = 5;
constexpr int CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET = 6;
constexpr int CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES = 1;
constexpr int CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK = 3;
constexpr int CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES = 5;
constexpr int CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES = 6;
constexpr int CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES = 7;
constexpr int CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES = 8;
constexpr int CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE = 2;

struct cublasLtMatmulHeuristicResult_t {
  uint64_t algo[8];
  size_t workspaceSize;
  int state;
  float wavesCount;
  int reserved[4];
};

struct BlasLt {
  explicit BlasLt(const std::string& file) : library(file, "cublasLtGetStatusString") {}
  Library library;
  Entry<void**> cublasLtCreate{library, "cublasLtCreate"};
  Entry<void**, int, int> cublasLtMatmulDescCreate{library, "cublasLtMatmulDescCreate"};
  Entry<void*> cublasLtMatmulDescDestroy{library, "cublasLtMatmulDescDestroy"};
  Entry<void*, int, const void*, size_t> cublasLtMatmulDescSetAttribute{library, "cublasLtMatmulDescSetAttribute"};
  Entry<void**, int, uint64_t, uint64_t, int64_t> cublasLtMatrixLayoutCreate{library, "cublasLtMatrixLayoutCreate"};
  Entry<void*> cublasLtMatrixLayoutDestroy{library, "cublasLtMatrixLayoutDestroy"};
  Entry<void*, int, const void*, size_t> cublasLtMatrixLayoutSetAttribute{library, "cublasLtMatrixLayoutSetAttribute"};
  Entry<void**> cublasLtMatmulPreferenceCreate{library, "cublasLtMatmulPreferenceCreate"};
  Entry<void*> cublasLtMatmulPreferenceDestroy{library, "cublasLtMatmulPreferenceDestroy"};
  Entry<void*, int, const void*, size_t> cublasLtMatmulPreferenceSetAttribute{library, "cublasLtMatmulPreferenceSetAttribute"};
  Entry<void*, void*, void*, void*, void*, void*, void*, int, cublasLtMatmulHeuristicResult_t*, int*> cublasLtMatmulAlgoGetHeuristic{library, "cublasLtMatmulAlgoGetHeuristic"};
  Entry<void*, void*, const void*, const void*, void*, const void*, void*, const void*, const void*, void*, void*, void*, const void*, void*, size_t, void*> cublasLtMatmul{library, "cublasLtMatmul"};
};

constexpr int MAJOR_VERSION = 0;
constexpr int MINOR_VERSION = 1;
constexpr int PATCH_LEVEL = 2;
constexpr int CUDNN_DATA_FLOAT = 0;
constexpr int CUDNN_DATA_DOUBLE = 1;
constexpr int CUDNN_DATA_HALF = 2;
constexpr int CUDNN_DATA_INT32 = 4;
constexpr int CUDNN_DATA_BFLOAT16 = 9;
constexpr int CUDNN_DATA_BOOLEAN = 11;
constexpr int CUDNN_CROSS_CORRELATION = 1;
constexpr int CUDNN_REDUCE_TENSOR_ADD = 0;
constexpr int CUDNN_REDUCE_TENSOR_MAX = 3;
constexpr int CUDNN_POINTWISE_ADD = 0;
constexpr int CUDNN_POINTWISE_MUL = 1;
constexpr int CUDNN_POINTWISE_DIV = 6;
constexpr int CUDNN_POINTWISE_SUB = 9;
constexpr int CUDNN_POINTWISE_EXP = 13;
constexpr int CUDNN_POINTWISE_LOG = 15;
constexpr int CUDNN_POINTWISE_IDENTITY = 21;
constexpr int CUDNN_POINTWISE_RELU_FWD = 100;
constexpr int CUDNN_POINTWISE_CMP_GE = 303;
constexpr int CUDNN_POINTWISE_GEN_INDEX = 501;
constexpr int CUDNN_POINTWISE_BINARY_SELECT = 601;
constexpr int CUDNN_HEUR_MODE_FALLBACK = 2;
constexpr int CUDNN_HEUR_MODE_A = 3;
constexpr int CUDNN_NUMERICAL_NOTE_TENSOR_CORE = 0;
constexpr int CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS = 1;
constexpr int CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION = 2;
constexpr int CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC = 4;
constexpr int CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION = 0;
constexpr int CUDNN_TYPE_HANDLE = 0;
constexpr int CUDNN_TYPE_DATA_TYPE = 1;
constexpr int CUDNN_TYPE_BOOLEAN = 2;
constexpr int CUDNN_TYPE_INT64 = 3;
constexpr int CUDNN_TYPE_FLOAT = 4;
constexpr int CUDNN_TYPE_DOUBLE = 5;
constexpr int CUDNN_TYPE_VOID_PTR = 6;
constexpr int CUDNN_TYPE_CONVOLUTION_MODE = 7;
constexpr int CUDNN_TYPE_HEUR_MODE = 8;
constexpr int CUDNN_TYPE_NUMERICAL_NOTE = 11;
constexpr int CUDNN_TYPE_POINTWISE_MODE = 14;
constexpr int CUDNN_TYPE_BACKEND_DESCRIPTOR = 15;
constexpr int CUDNN_TYPE_REDUCTION_OPERATOR_TYPE = 18;
constexpr int CUDNN_TYPE_BEHAVIOR_NOTE = 19;
constexpr int CUDNN_BACKEND_POINTWISE_DESCRIPTOR = 0;
constexpr int CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR = 1;
constexpr int CUDNN_BACKEND_ENGINE_DESCRIPTOR = 2;
constexpr int CUDNN_BACKEND_ENGINECFG_DESCRIPTOR = 3;
constexpr int CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR = 4;
constexpr int CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR = 5;
constexpr int CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR = 10;
constexpr int CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR = 11;
constexpr int CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR = 12;
constexpr int CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR = 13;
constexpr int CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR = 15;
constexpr int CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR = 16;
constexpr int CUDNN_BACKEND_TENSOR_DESCRIPTOR = 17;
constexpr int CUDNN_BACKEND_MATMUL_DESCRIPTOR = 18;
constexpr int CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR = 19;
constexpr int CUDNN_BACKEND_REDUCTION_DESCRIPTOR = 21;
constexpr int CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR = 22;
constexpr int CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR = 31;
constexpr int CUDNN_ATTR_POINTWISE_MODE = 0;
constexpr int CUDNN_ATTR_POINTWISE_MATH_PREC = 1;
constexpr int CUDNN_ATTR_POINTWISE_AXIS = 9;
constexpr int CUDNN_ATTR_CONVOLUTION_COMP_TYPE = 100;
constexpr int CUDNN_ATTR_CONVOLUTION_CONV_MODE = 101;
constexpr int CUDNN_ATTR_CONVOLUTION_DILATIONS = 102;
constexpr int CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES = 103;
constexpr int CUDNN_ATTR_CONVOLUTION_POST_PADDINGS = 104;
constexpr int CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS = 105;
constexpr int CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS = 106;
constexpr int CUDNN_ATTR_ENGINEHEUR_MODE = 200;
constexpr int CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH = 201;
constexpr int CUDNN_ATTR_ENGINEHEUR_RESULTS = 202;
constexpr int CUDNN_ATTR_ENGINECFG_ENGINE = 300;
constexpr int CUDNN_ATTR_EXECUTION_PLAN_HANDLE = 400;
constexpr int CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG = 401;
constexpr int CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE = 402;
constexpr int CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA = 700;
constexpr int CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA = 701;
constexpr int CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC = 702;
constexpr int CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W = 703;
constexpr int CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X = 704;
constexpr int CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y = 705;
constexpr int CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA = 706;
constexpr int CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA = 707;
constexpr int CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC = 708;
constexpr int CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W = 709;
constexpr int CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX = 710;
constexpr int CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY = 711;
constexpr int CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA = 712;
constexpr int CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA = 713;
constexpr int CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC = 714;
constexpr int CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW = 715;
constexpr int CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X = 716;
constexpr int CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY = 717;
constexpr int CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR = 750;
constexpr int CUDNN_ATTR_OPERATION_POINTWISE_XDESC = 751;
constexpr int CUDNN_ATTR_OPERATION_POINTWISE_BDESC = 752;
constexpr int CUDNN_ATTR_OPERATION_POINTWISE_YDESC = 753;
constexpr int CUDNN_ATTR_OPERATION_POINTWISE_TDESC = 758;
constexpr int CUDNN_ATTR_OPERATIONGRAPH_HANDLE = 800;
constexpr int CUDNN_ATTR_OPERATIONGRAPH_OPS = 801;
constexpr int CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT = 900;
constexpr int CUDNN_ATTR_TENSOR_DATA_TYPE = 901;
constexpr int CUDNN_ATTR_TENSOR_DIMENSIONS = 902;
constexpr int CUDNN_ATTR_TENSOR_STRIDES = 903;
constexpr int CUDNN_ATTR_TENSOR_UNIQUE_ID = 906;
constexpr int CUDNN_ATTR_TENSOR_IS_VIRTUAL = 907;
constexpr int CUDNN_ATTR_TENSOR_IS_BY_VALUE = 908;
constexpr int CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS = 1000;
constexpr int CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS = 1001;
constexpr int CUDNN_ATTR_VARIANT_PACK_WORKSPACE = 1003;
constexpr int CUDNN_ATTR_ENGINE_GLOBAL_INDEX = 1301;
constexpr int CUDNN_ATTR_ENGINE_NUMERICAL_NOTE = 1303;
constexpr int CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE = 1305;
constexpr int CUDNN_ATTR_MATMUL_COMP_TYPE = 1500;
constexpr int CUDNN_ATTR_OPERATION_MATMUL_ADESC = 1520;
constexpr int CUDNN_ATTR_OPERATION_MATMUL_BDESC = 1521;
constexpr int CUDNN_ATTR_OPERATION_MATMUL_CDESC = 1522;
constexpr int CUDNN_ATTR_OPERATION_MATMUL_DESC = 1523;
constexpr int CUDNN_ATTR_REDUCTION_OPERATOR = 1600;
constexpr int CUDNN_ATTR_REDUCTION_COMP_TYPE = 1601;
constexpr int CUDNN_ATTR_OPERATION_REDUCTION_XDESC = 1610;
constexpr int CUDNN_ATTR_OPERATION_REDUCTION_YDESC = 1611;
constexpr int CUDNN_ATTR_OPERATION_REDUCTION_DESC = 1612;
constexpr int CUDNN_ATTR_OPERATION_RESHAPE_XDESC = 2200;
constexpr int CUDNN_ATTR_OPERATION_RESHAPE_YDESC = 2201;

struct Dnn {
  explicit Dnn(const std::string& file) : library(file, "cudnnGetErrorString") {}
  Library library;
  Entry<int, int*> cudnnGetProperty{library, "cudnnGetProperty"};
  Entry<void**> cudnnCreate{library, "cudnnCreate"};
  Entry<void*, void*> cudnnSetStream{library, "cudnnSetStream"};
  Entry<int, void**> cudnnBackendCreateDescriptor{library, "cudnnBackendCreateDescriptor"};
  Entry<void*> cudnnBackendDestroyDescriptor{library, "cudnnBackendDestroyDescriptor"};
  Entry<void*, int, int, int64_t, const void*> cudnnBackendSetAttribute{library, "cudnnBackendSetAttribute"};
  Entry<void*, int, int, int64_t, int64_t*, void*> cudnnBackendGetAttribute{library, "cudnnBackendGetAttribute"};
  Entry<void*> cudnnBackendFinalize{library, "cudnnBackendFinalize"};
  Entry<void*, void*, void*> cudnnBackendExecute{library, "cudnnBackendExecute"};
};
// clang-format on

// Loaded and initialized on first use. Throws if there is no driver or no GPU.
const Driver& driver();

// A handle that is destroyed with its owner. Failures then are ignored: the driver may be gone already.
class Owned {
 public:
  explicit Owned(const Entry<void*>& destroy) : destroy_(destroy.attempt) {}
  Owned(Owned&& other) noexcept : handle(other.handle), destroy_(other.destroy_) { other.handle = nullptr; }
  ~Owned() {
    if (handle) destroy_(handle);
  }
  operator void*() const { return handle; }

  void* handle = nullptr;

 private:
  int (*destroy_)(void*);
};

}  // namespace mxgluon::cuda
