/* A CUDA runtime with two H100s that compute nothing. It logs what it is asked to do.
   IDLE_CUDA_NO_CODE lists the GPUs on which no kernel starts, and with IDLE_CUDA_FULL cuBLAS has no memory. */
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static __thread int capturing, current;
static __thread cudaError_t last;
static cudaError_t note(const char *call, long detail) {
    static FILE *log;
    if (!log && getenv("IDLE_CUDA_LOG")) log = fopen(getenv("IDLE_CUDA_LOG"), "a");
    if (log) fprintf(log, "%s %ld %d\n", call, detail, capturing), fflush(log);
    return cudaSuccess;
}
#define GIVE(pointer, value) { *(pointer) = (value); return 0; }
#define HANDLE(pointer) GIVE((void **)(pointer), malloc(8))
static void *memory(size_t size) { return (void *)(((size_t)calloc(size + 512, 1) + 511) & ~511ul); }

CUresult cuDeviceGetCount(int *count) GIVE(count, 2)
CUresult cuDeviceGetName(char *name, int size, CUdevice device) { strcpy(name, "Idle H100"); return 0; }
cudaError_t cudaGetDeviceCount(int *count) GIVE(count, 2)
cudaError_t cudaGetDevice(int *device) GIVE(device, current)
cudaError_t cudaSetDevice(int device) { return note("device", current = device); }
CUresult cuCtxGetCurrent(CUcontext *context) GIVE(context, (CUcontext)7)
CUresult cuCtxSetCurrent(CUcontext context) { return (CUresult)note("context", (long)context); }
cudaError_t cudaDriverGetVersion(int *version) GIVE(version, 13000)
cudaError_t cudaRuntimeGetVersion(int *version) GIVE(version, 13000)
cudaError_t cudaMemGetInfo(size_t *free, size_t *total) GIVE(free, *total = 80ul << 30)
cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr name, int device)
    GIVE(value, name == cudaDevAttrComputeCapabilityMajor ? 9
        : name == cudaDevAttrComputeCapabilityMinor ? 0
        : name == cudaDevAttrMultiProcessorCount ? 132
        : name == cudaDevAttrMaxGridDimX ? 2147483647 : 232448)
cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *card, int device)
    GIVE(card, ((struct cudaDeviceProp){
        .name = "Idle H100", .major = 9, .warpSize = 32, .multiProcessorCount = 132,
        .totalGlobalMem = 80ul << 30, .maxThreadsPerBlock = 1024, .maxThreadsPerMultiProcessor = 2048,
        .maxThreadsDim = {1024, 1024, 64}, .maxGridSize = {2147483647, 65535, 65535},
        .sharedMemPerBlock = 49152, .sharedMemPerBlockOptin = 232448,
        .sharedMemPerMultiprocessor = 233472}))
cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *found, const void *kernel)
    GIVE(found, ((struct cudaFuncAttributes){.ptxVersion = 90, .binaryVersion = 90, .maxThreadsPerBlock = 1024}))
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
    int *blocks, const void *kernel, int size, size_t shared, unsigned flags) GIVE(blocks, 2)

cudaError_t cudaMalloc(void **at, size_t size) { *at = memory(size); return note("malloc", size); }
cudaError_t cudaMallocHost(void **at, size_t size) { *at = memory(size); return note("malloc", size); }
cudaError_t cudaMemcpy(void *to, const void *from, size_t size, enum cudaMemcpyKind kind) {
    memmove(to, from, size);
    return note("wait_for_copy", kind);
}
cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size, enum cudaMemcpyKind kind, cudaStream_t on) {
    if (kind != cudaMemcpyDeviceToDevice) memmove(to, from, size);
    return note("copy", kind);
}
cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags) HANDLE(stream)
cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) HANDLE(event)
cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return note("wait", (long)stream); }
cudaError_t cudaDeviceSynchronize(void) { return note("wait", -1); }
int __cudaLaunchKernel(void) {
    const char *lacking = getenv("IDLE_CUDA_NO_CODE");
    if (lacking && strchr(lacking, '0' + current)) return last = cudaErrorNoKernelImageForDevice;
    return note("kernel", current);
}
cudaError_t cudaGetLastError(void) { cudaError_t error = last; last = cudaSuccess; return error; }
const char *cudaGetErrorName(cudaError_t error) { return "cudaErrorNoKernelImageForDevice"; }
const char *cudaGetErrorString(cudaError_t error) { return "no kernel image is available for execution on the device"; }

int cublasCreate_v2(void **handle) { return getenv("IDLE_CUDA_FULL") ? 3 : 0; }
const char *cublasGetStatusName(int status) { return "CUBLAS_STATUS_ALLOC_FAILED"; }
const char *cublasGetStatusString(int status) { return "the resource allocation failed"; }

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, enum cudaStreamCaptureStatus *status) GIVE(status, capturing)
cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode) {
    capturing = 1;
    return note("capture", mode);
}
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph) { capturing = 0; HANDLE(graph) }
cudaError_t cudaGraphInstantiate(cudaGraphExec_t *ready, cudaGraph_t graph, unsigned long long flags) HANDLE(ready)
cudaError_t cudaGraphLaunch(cudaGraphExec_t ready, cudaStream_t stream) { return note("replay", (long)ready); }

int cudnnCreate(void **handle) HANDLE(handle)
int cudnnDestroy(void) { return 0; }
int cudnnSetStream(void) { return 0; }
size_t cudnnGetVersion(void) { return 90000; } /* too old for its attention, which plans on the card */
