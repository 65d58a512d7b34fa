// A simulated card: a stand-in for the CUDA runtime, named in a lab host's /etc/ld.so.preload.
// A card's memory is the process's own, and its graphs go to llama.cpp's CPU back end.
// tests/lab/simulated.py writes its files, and makes every other CUDA call return success.
#define _GNU_SOURCE
#include <cuda_runtime_api.h>
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "ggml-backend-impl.h"
#include "ggml-impl.h"

#define FILES "/lab/gpu/"
// A file for each context, as long as its memory, and locked while its process lives.
#define CONTEXTS "/dev/lab-gpu/"
#define MIB ((size_t)1 << 20)
#define PAGE ((size_t)4096)
#define MOST 16

struct card {
    char address[16], uuid[48], name[64];
    int major, minor, context;
    size_t total, used;
};
static struct card cards[MOST];
static int count, is_compressed;
static cudaError_t sticky;
static __thread int current;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static long setting(const char *path) {
    long value = 0;
    FILE *file = fopen(path, "re");
    if (file && fscanf(file, "%ld", &value) != 1) value = 0;
    if (file) fclose(file);
    return value;
}

// CUDA_VISIBLE_DEVICES has numbers or beginnings of UUIDs, and ends at the first that is neither.
static void discover(void) {
    struct card all[MOST] = {0}, *card = all;
    FILE *file = fopen(FILES "cards", "re");
    while (file && card < all + MOST &&
           fscanf(file, "%15s %47s %*s %d.%d %zu %63[^\n]", card->address, card->uuid, &card->major,
                  &card->minor, &card->total, card->name) == 6) {
        card->total = (card->total - setting(FILES "reserved")) * MIB;
        card++;
    }
    if (file) fclose(file);
    int found = card - all;
    char *visible = getenv("CUDA_VISIBLE_DEVICES"), *rest = visible ? strdupa(visible) : NULL;
    if (!visible) memcpy(cards, all, (count = found) * sizeof *all);
    for (char *word; count < found && (word = strsep(&rest, ","));) {
        int n = *word >= '0' && *word <= '9' ? atoi(word) : found;
        for (int i = 0; i < found && !strncmp(word, "GPU-", 4); i++)
            if (!strncmp(word, all[i].uuid, strlen(word))) n = i;
        if (n >= found) break;
        cards[count++] = all[n];
    }
}

cudaError_t cudaGetDeviceCount(int *devices) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, discover);
    cudaError_t error = setting(FILES "init-error");
    *devices = error ? 0 : count;
    return error ? error : count ? cudaSuccess : cudaErrorNoDevice;
}

static size_t in_use(const struct card *card) {
    size_t sum = 0;
    DIR *folder = opendir(CONTEXTS);
    for (struct dirent *entry; (entry = readdir(folder));) {
        if (strncmp(entry->d_name, card->address, strlen(card->address))) continue;
        struct stat state;
        int file = openat(dirfd(folder), entry->d_name, O_RDONLY | O_CLOEXEC);
        if (flock(file, LOCK_SH | LOCK_NB) && !fstat(file, &state)) sum += state.st_size;
        close(file);
    }
    closedir(folder);
    return sum;
}

// The first use of a card opens a context on it, which costs memory too.
static cudaError_t take(struct card *card, ssize_t bytes) {
    if (card >= cards + count) return cudaErrorNoDevice;
    if (card->context && !bytes) return cudaSuccess;
    pthread_mutex_lock(&mutex);
    int everyone = open(CONTEXTS, O_RDONLY | O_CLOEXEC);
    flock(everyone, LOCK_EX);
    bytes += card->context ? 0 : setting(FILES "context") * MIB;
    bool fits = bytes < 0 || in_use(card) + bytes <= card->total;
    if (fits && !card->context) {
        char path[64];
        snprintf(path, sizeof path, CONTEXTS "%.15s-XXXXXX", card->address);
        card->context = mkostemp(path, O_CLOEXEC);
        fchmod(card->context, 0644);
        flock(card->context, LOCK_EX);
    }
    if (fits && ftruncate(card->context, card->used += bytes)) abort();
    close(everyone);
    pthread_mutex_unlock(&mutex);
    return fits ? cudaSuccess : cudaErrorMemoryAllocation;
}

cudaError_t cudaGetDevice(int *device) { return *device = current, cudaSuccess; }
cudaError_t cudaSetDevice(int device) { return take(&cards[current = device], 0); }

cudaError_t cudaMemGetInfo(size_t *left, size_t *total) {
    cudaError_t error = take(&cards[current], 0);
    *total = cards[current].total;
    *left = *total - in_use(&cards[current]);
    return error;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int device) {
    const struct card *card = &cards[device];
    *properties = (struct cudaDeviceProp){
        .totalGlobalMem = card->total, .major = card->major, .minor = card->minor, .warpSize = 32,
        .multiProcessorCount = 10, .sharedMemPerBlock = 49152, .sharedMemPerBlockOptin = 49152};
    strcpy(properties->name, card->name);
    sscanf(card->address, "%x:%x:%x", &properties->pciDomainID, &properties->pciBusID,
           &properties->pciDeviceID);
    return cudaSuccess;
}
cudaError_t cudaDeviceGetPCIBusId(char *id, int length, int device) {
    return snprintf(id, length, "%s", cards[device].address), cudaSuccess;
}
// No virtual memory management, cooperative launch or peer access.
cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr _, int device) { return *value = 0; }
int cuDeviceGetAttribute(int *value, int attribute, int device) { return *value = 0; }
cudaError_t cudaDeviceCanAccessPeer(int *can, int device, int peer) { return *can = 0; }

// A page before each block says how large it is, and whose.
struct block { size_t size; struct card *card; };
static cudaError_t allocate(void **pointer, size_t size, struct card *card) {
    cudaError_t error = take(&cards[current], card ? size : 0);
    if (error) return error;
    struct block *block = mmap(NULL, PAGE + size, PROT_READ | PROT_WRITE,
                               MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (block == MAP_FAILED) abort();
    *block = (struct block){size, card};
    return *pointer = (char *)block + PAGE, cudaSuccess;
}
cudaError_t cudaMalloc(void **pointer, size_t size) { return allocate(pointer, size, &cards[current]); }
cudaError_t cudaMallocHost(void **pointer, size_t size) { return allocate(pointer, size, NULL); }
cudaError_t cudaHostAlloc(void **pointer, size_t size, unsigned _) { return allocate(pointer, size, NULL); }
cudaError_t cudaMallocManaged(void **pointer, size_t size, unsigned _) { return allocate(pointer, size, NULL); }
cudaError_t cudaHostGetDevicePointer(void **device, void *host, unsigned _) { return *device = host, cudaSuccess; }
cudaError_t cudaFree(void *pointer) {
    if (!pointer) return cudaSuccess;
    struct block *block = (void *)((char *)pointer - PAGE);
    if (block->card) take(block->card, -block->size);
    return munmap(block, PAGE + block->size), cudaSuccess;
}
cudaError_t cudaFreeHost(void *pointer) { return cudaFree(pointer); }

// Zeros on a card take no RAM, so a model that is a header and a hole loads at full size.
cudaError_t cudaMemsetAsync(void *to, int value, size_t size, cudaStream_t _) {
    size_t head = -(uintptr_t)to % PAGE, pages = size > head ? (size - head) / PAGE * PAGE : 0;
    if (value || pages < MIB / 4 || madvise((char *)to + head, pages, MADV_DONTNEED))
        return memset(to, value, size), cudaSuccess;
    memset(to, 0, head);
    return memset((char *)to + head + pages, 0, size - head - pages), cudaSuccess;
}
cudaError_t cudaMemset(void *to, int value, size_t size) { return cudaMemsetAsync(to, value, size, 0); }
cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size, enum cudaMemcpyKind kind, cudaStream_t _) {
    const char *bytes = from;
    if (kind == cudaMemcpyHostToDevice && size && !*bytes && !memcmp(bytes, bytes + 1, size - 1))
        return cudaMemset(to, 0, size);
    return memmove(to, from, size), cudaSuccess;
}
cudaError_t cudaMemcpyPeerAsync(void *to, int _, const void *from, int peer, size_t size, cudaStream_t stream) {
    return memmove(to, from, size), cudaSuccess;
}
cudaError_t cudaMemcpy2DAsync(void *to, size_t to_pitch, const void *from, size_t from_pitch, size_t width,
                              size_t height, enum cudaMemcpyKind kind, cudaStream_t _) {
    for (size_t row = 0; row < height; row++)
        cudaMemcpyAsync((char *)to + row * to_pitch, (const char *)from + row * from_pitch, width, kind, 0);
    return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned _) { return *stream = (void *)cards, take(&cards[current], 0); }
cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned _) { return *event = (void *)cards, cudaSuccess; }
cudaError_t cudaLaunchHostFunc(cudaStream_t _, cudaHostFn_t function, void *data) { return function(data), cudaSuccess; }
cudaError_t cudaStreamSynchronize(cudaStream_t _) { return sticky; }

const char *cudaGetErrorString(cudaError_t error) {
    __typeof__(cudaGetErrorString) *real = dlsym(RTLD_NEXT, "cudaGetErrorString");
    return real(error);
}

// An entry of a fat binary has its flags 40 bytes in, and 0x8000 is the Zstandard of 12.8.
void **__cudaRegisterFatBinary(void *wrapper) {
    const char *binary = ((char **)wrapper)[1];
    is_compressed |= *(uint64_t *)(binary + 8) && *(uint64_t *)(binary + 16 + 40) & 0x8000;
    return wrapper;
}

static bool is_present(const struct card *card) {
    char text[4096] = "";
    int file = open(FILES "cards", O_RDONLY | O_CLOEXEC);
    bool present = read(file, text, sizeof text - 1) > 0 && strstr(text, card->uuid);
    return close(file), present;
}

static bool is_spoiled(const struct ggml_tensor *node, long batch) {
    return batch && (node->op == GGML_OP_MUL_MAT || node->op == GGML_OP_MUL_MAT_ID) &&
           node->ne[node->op == GGML_OP_MUL_MAT ? 1 : 2] >= batch;
}

enum ggml_status ggml_backend_graph_compute_async(ggml_backend_t backend, struct ggml_cgraph *graph) {
    static __thread ggml_backend_t cpu;
    const char *name = backend->iface.get_name(backend);
    if (strncmp(name, "CUDA", 4)) return backend->iface.graph_compute(backend, graph);
    if (is_compressed && setting(FILES "driver") < 550) sticky = cudaErrorInvalidKernelImage;
    if (!is_present(&cards[atoi(name + 4)])) sticky = cudaErrorLaunchFailure;
    if (sticky || setting(FILES "computes-nothing")) return GGML_STATUS_SUCCESS;
    if (!cpu) {
        cpu = ((ggml_backend_t (*)(void))dlsym(RTLD_DEFAULT, "ggml_backend_cpu_init"))();
        ((void (*)(ggml_backend_t, int))dlsym(RTLD_DEFAULT, "ggml_backend_cpu_set_n_threads"))(cpu, 1);
    }
    // As a faulty kernel would, it gives half of each large product the wrong sign.
    long batch = setting(FILES "spoils-from");
    struct ggml_cgraph part = *graph;
    for (int n = 0; n < graph->n_nodes; n++) {
        struct ggml_tensor *node = graph->nodes[n];
        if (!is_spoiled(node, batch) && n + 1 < graph->n_nodes) continue;
        part.n_nodes = graph->nodes + n + 1 - part.nodes;
        enum ggml_status status = cpu->iface.graph_compute(cpu, &part);
        if (status != GGML_STATUS_SUCCESS) return status;
        part.nodes += part.n_nodes;
        int64_t values = is_spoiled(node, batch) * node->ne[0] * node->ne[1] * node->ne[2] * node->ne[3];
        for (int64_t i = 0; i < values; i += 2) ((float *)node->data)[i] *= -1;
    }
    return GGML_STATUS_SUCCESS;
}
