/* The streams, events and graphs of cuda.c, which includes this. Work is done as late as the rules
 * allow: only when the host waits for it, or for something that must follow it. A missing wait
 * therefore gives a wrong result. Host memory is read and written that late too, as pinned memory
 * is. */

enum { invalid_handle = 400, while_capturing = 900, max_words = 512 };

typedef struct Stream Stream;

typedef struct {
  Stream* stream;
  size_t count; /* Of its first pieces of work. */
} Event;

typedef struct {
  enum { launching, moving, following } kind;
  void* function;
  unsigned grid[3], threads, shared;
  const char* call;
  Event event;
  size_t count;
  word* words; /* A kernel's arguments, or a copy's target, source and size. */
} Work;

struct Stream {
  Work* work;
  size_t count, done;
  int is_destroyed, is_capturing;
  Stream* next;
};

static Stream default_stream;

static void* copy_of(const void* bytes, size_t count) {
  return memcpy(malloc(count + 1), bytes, count);
}

static Stream* find_stream(void* handle) {
  for (Stream* stream = &default_stream; stream; stream = stream->next) {
    if ((word)handle <= 2 || (stream == handle && !stream->is_destroyed)) return stream;
  }
  return NULL;
}

static void reach(Event event) {
  while (event.stream && event.stream->done < event.count) {
    const Work work = event.stream->work[event.stream->done++];
    for (size_t i = 0; i < work.count; ++i) {
      if (is_freed(work.words[i])) misuse("work uses memory that has been freed");
    }
    if (work.kind == following) reach(work.event);
    if (work.kind == launching)
      run_kernel(work.function, work.grid, work.threads, work.shared, work.words);
    if (work.kind != moving) continue;
    unlock(1);
    memcpy((void*)work.words[0], (void*)work.words[1], work.words[2]);
    unlock(0);
    record(work.call, work.words[2]);
  }
}

static int enqueue(void* handle, Work work) {
  Stream* stream = find_stream(handle);
  if (depth != 1 || !stream) return depth != 1 ? no_context : invalid_handle;
  if (stream->is_capturing) return while_capturing;
  stream->work = realloc(stream->work, (stream->count + 1) * sizeof work);
  stream->work[stream->count++] = work;
  return 0;
}

/* How many launches and copies have yet to be done. */
int standin_backlog(void) {
  int count = 0;
  for (Stream* stream = &default_stream; stream; stream = stream->next) {
    for (size_t i = stream->done; i < stream->count; ++i)
      count += stream->work[i].kind != following;
  }
  return count;
}

int cuStreamCreate(Stream** stream, unsigned flags) {
  if (depth != 1 || flags != 1) return depth != 1 ? no_context : invalid_value;
  *stream = copy_of(&(Stream){.next = default_stream.next}, sizeof(Stream));
  default_stream.next = *stream;
  return record("create", 0), 0;
}

int cuStreamDestroy_v2(Stream* stream) {
  if (find_stream(stream) != stream) misuse("a stream is destroyed twice");
  return stream->is_destroyed = 1, record("destroy", 0), 0;
}

int cuStreamBeginCapture_v2(Stream* stream, int mode) { return stream->is_capturing = 1, mode < 0; }

int cuStreamIsCapturing(void* handle, int* status) {
  return find_stream(handle) ? *status = find_stream(handle)->is_capturing, 0 : invalid_handle;
}

int cuEventCreate(Event** event, unsigned flags) {
  if (depth != 1 || flags != 2) return depth != 1 ? no_context : invalid_value;
  return *event = calloc(1, sizeof(Event)), record("create", 0), 0;
}

int cuEventDestroy_v2(Event* event) { return free(event), record("destroy", 0), 0; }

int cuEventRecord(Event* event, void* handle) {
  const int status = enqueue(handle, (Work){following});
  if (status == 0) *event = (Event){find_stream(handle), find_stream(handle)->count};
  return status;
}

int cuEventSynchronize(Event* event) { return reach(*event), record("wait", 0), 0; }

int cuStreamWaitEvent(void* stream, Event* event, unsigned flags) {
  return flags ? invalid_value : enqueue(stream, (Work){following, .event = *event});
}

int cuStreamSynchronize(void* stream) {
  Event event;
  const int status = cuEventRecord(&event, stream);
  return status ? status : cuEventSynchronize(&event);
}

/* `where` says of the target and then of the source whether it is on the device. */
static int make_move(Work* work, const char* call, word to, word from, size_t bytes, int where) {
  if (bytes == 0 || holds(to, bytes) != (where >> 1) || holds(from, bytes) != (where & 1))
    return invalid_value;
  const word words[] = {to, from, bytes};
  return *work = (Work){moving, .call = call, .count = 3, copy_of(words, sizeof words)}, 0;
}

static int move(const char* call, word to, word from, size_t bytes, int where, void* stream) {
  Work work;
  return make_move(&work, call, to, from, bytes, where) ?: enqueue(stream, work);
}

int cuMemcpyHtoDAsync_v2(word to, word from, size_t bytes, void* stream) {
  return move("upload", to, from, bytes, 2, stream);
}
int cuMemcpyDtoHAsync_v2(word to, word from, size_t bytes, void* stream) {
  return move("download", to, from, bytes, 1, stream);
}
int cuMemcpyDtoDAsync_v2(word to, word from, size_t bytes, void* stream) {
  return move("copy", to, from, bytes, 3, stream);
}
int cuMemcpyHtoD_v2(word to, word from, size_t bytes) {
  return cuMemcpyHtoDAsync_v2(to, from, bytes, NULL) ?: cuStreamSynchronize(NULL);
}
int cuMemcpyDtoH_v2(word to, word from, size_t bytes) {
  return cuMemcpyDtoHAsync_v2(to, from, bytes, NULL) ?: cuStreamSynchronize(NULL);
}

typedef struct {
  void* function;
  unsigned grid[3], block[3], shared;
  word** arguments;
  void *extra, *kernel, *context;
} KernelParameters;

typedef struct {
  struct {
    size_t start[4];
    int memory_type;
    word host, address, array, reserved, pitch, height;
  } from, to;
  size_t bytes, height, depth;
} CopyParameters;

static int make_launch(Work* work, const KernelParameters* given) {
  const unsigned* grid = given->grid;
  word words[max_words];
  const int count = *about_kernel(given->function, "arguments");
  if (!grid[0] || !grid[1] || !grid[2] || given->block[1] * given->block[2] != 1 || given->extra ||
      given->shared > (unsigned)*about_kernel(given->function, "shared_limit") ||
      count > max_arguments) {
    return invalid_value;
  }
  for (int i = 0; i < count; ++i) words[i] = *given->arguments[i];
  *work =
      (Work){launching,     given->function, {grid[0], grid[1], grid[2]},         given->block[0],
             given->shared, .count = count,  copy_of(words, count * sizeof(word))};
  return 0;
}

/* A device allows a pitch of 2 GB, which no test reaches. So this one allows none. */
static int make_copy(Work* work, const CopyParameters* given, void* context) {
  if (!context || given->height != 1 || given->depth != 1 || given->from.memory_type != 2 ||
      given->to.memory_type != 2 || given->from.pitch || given->to.pitch) {
    return invalid_value;
  }
  return make_move(work, "copy", given->to.address, given->from.address, given->bytes, 3);
}

int cuLaunchKernel(void* function, unsigned x, unsigned y, unsigned z, unsigned count,
                   unsigned rows, unsigned layers, unsigned shared, void* stream, word** arguments,
                   void** extra) {
  const KernelParameters given = {function, {x, y, z}, {count, rows, layers},
                                  shared,   arguments, extra};
  Work work;
  return make_launch(&work, &given) ?: enqueue(stream, work);
}

/* A node's handle is its number, from 1. Each must follow the one before, and no other order is
 * taken, since any two kernels may share a slot. */
typedef struct Graph {
  Work* nodes;
  size_t count;
  int is_destroyed;
  struct Graph* source; /* Of an instance. */
} Graph;

int cuGraphCreate(Graph** graph, unsigned flags) {
  return *graph = calloc(1, sizeof(Graph)), record("create", 0), flags != 0;
}

int cuGraphDestroy(Graph* graph) {
  if (graph->is_destroyed++) misuse("a graph is destroyed twice");
  return record("destroy", 0), 0;
}

int cuGraphExecDestroy(Graph* instance) { return cuGraphDestroy(instance); }

static int add_node(size_t* node, Graph* graph, const size_t* before, size_t count, Work work) {
  if (depth != 1) return no_context;
  if (count != (graph->count > 0) || (count && *before != graph->count)) return invalid_value;
  graph->nodes = realloc(graph->nodes, (graph->count + 1) * sizeof work);
  graph->nodes[graph->count++] = work;
  return *node = graph->count, 0;
}

int cuGraphAddKernelNode_v2(size_t* node, Graph* graph, const size_t* before, size_t count,
                            const KernelParameters* given) {
  Work work;
  return make_launch(&work, given) ?: add_node(node, graph, before, count, work);
}

int cuGraphAddMemcpyNode(size_t* node, Graph* graph, const size_t* before, size_t count,
                         const CopyParameters* given, void* context) {
  Work work;
  return make_copy(&work, given, context) ?: add_node(node, graph, before, count, work);
}

int cuGraphInstantiateWithFlags(Graph** instance, Graph* graph, word flags) {
  if (depth != 1 || flags) return depth != 1 ? no_context : invalid_value;
  const Graph made = {copy_of(graph->nodes, graph->count * sizeof(Work)), graph->count, 0, graph};
  *instance = copy_of(&made, sizeof made);
  return record("create", 0), record("instantiate", graph->count), 0;
}

static int set_node(Graph* instance, size_t node, Work work) {
  if (instance->is_destroyed || instance->source->is_destroyed) misuse("a graph is destroyed");
  if (node - 1 >= instance->count || instance->nodes[node - 1].function != work.function ||
      setting("STANDIN_REFUSES_UPDATES", 0)) {
    return invalid_value;
  }
  return instance->nodes[node - 1] = work, record("update", node), 0;
}

int cuGraphExecKernelNodeSetParams_v2(Graph* instance, size_t node, const KernelParameters* given) {
  Work work;
  return make_launch(&work, given) ?: set_node(instance, node, work);
}

int cuGraphExecMemcpyNodeSetParams(Graph* instance, size_t node, const CopyParameters* given,
                                   void* context) {
  Work work;
  return make_copy(&work, given, context) ?: set_node(instance, node, work);
}

int cuGraphLaunch(Graph* instance, void* stream) {
  if (instance->is_destroyed || !instance->source) misuse("a graph is launched that is not ready");
  int status = 0;
  for (size_t i = 0; i < instance->count && status == 0; ++i)
    status = enqueue(stream, instance->nodes[i]);
  return record("graph", instance->count), status;
}

int cuMemFree_v2(word address) {
  Allocation* allocation = find_allocation(address);
  if (!allocation || allocation->address != address || allocation->is_freed)
    misuse("memory is freed that is not allocated");
  allocation->is_freed = 1;
  for (Stream* stream = &default_stream; stream; stream = stream->next) {
    for (size_t i = stream->done; i < stream->count; ++i) {
      for (size_t k = 0; k < stream->work[i].count; ++k) {
        if (is_freed(stream->work[i].words[k])) misuse("memory is freed while work needs it");
      }
    }
  }
  return record("free", 0), 0;
}
