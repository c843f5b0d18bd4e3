// The plug-in for oneDNN.
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <list>

#include "runtime/plugins/dnnl_plan.h"

namespace tw::runtime {
namespace {

/// A region keeps the plans of this many recent sets of sizes, or of callers at once.
constexpr std::size_t max_idle_plans = 16;

/// A loop is cut into about this many chunks a thread.
constexpr std::int64_t chunks_per_thread = 8;

/// GNU OpenMP would wait for ever in a child of `fork` for the threads that stayed behind.
int usable_threads(std::int64_t threads) {
  static std::atomic<bool> forked{false};
  static const bool watching = pthread_atfork(nullptr, nullptr, [] { forked = true; }) == 0;
  return forked || !watching ? 1 : static_cast<int>(threads);
}

class RegionState {
 public:
  explicit RegionState(const char* json) : region_(json) {
    for (const RegionNode& node : region_.nodes) dnnl::check_node(region_, node);
  }

  void run(void* const* tensors, const std::int64_t* sizes, const tw_services& services) {
    const int threads = usable_threads(services.threads);
    const ThreadLimit limit(dnnl::open_mp().get_threads, dnnl::open_mp().set_threads, threads);
    Numbers key(sizes, sizes + region_.size_count);
    key.push_back(threads);
    Plans own = take(key);
    if (own.empty())
      own.emplace_back(key, dnnl::Plan(region_.with_sizes(sizes), tensors, weights_));
    own.front().second.run(tensors, services);
    const std::scoped_lock lock(mutex_);
    idle_.splice(idle_.begin(), own);
    if (idle_.size() > max_idle_plans) idle_.pop_back();
  }

 private:
  using Plans = std::list<std::pair<Numbers, dnnl::Plan>>;

  Plans take(const Numbers& key) {
    const std::scoped_lock lock(mutex_);
    Plans own;
    const auto found = std::ranges::find(idle_, key, &Plans::value_type::first);
    if (found != idle_.end()) own.splice(own.begin(), idle_, found);
    return own;
  }

  Region region_;
  dnnl::WeightCache weights_;
  std::mutex mutex_;
  Plans idle_;  ///< The most recent first.
};

struct Loop {
  tw_task task;
  void* closure;
  std::int64_t count, chunk;
  std::atomic<std::int64_t> next{0};
};

int parallel_for(std::int64_t threads, tw_task task, void* closure, std::int64_t count) {
  if (count <= 1 || usable_threads(threads) == 1 || dnnl::open_mp().parallel == nullptr) return 0;
  Loop shared{task, closure, count,
              std::max<std::int64_t>(count / (threads * chunks_per_thread), 1)};
  const auto work = [](void* data) {
    Loop& loop = *static_cast<Loop*>(data);
    const int thread = dnnl::open_mp().thread_number();
    for (std::int64_t begin = 0; (begin = loop.next.fetch_add(loop.chunk)) < loop.count;)
      loop.task(loop.closure, begin, std::min(begin + loop.chunk, loop.count), thread);
  };
  dnnl::open_mp().parallel(work, &shared, threads, 0);
  return 1;
}

}  // namespace

const tw_plugin& dnnl_plugin() {
  static constexpr tw_plugin plugin{
      .version = TW_PLUGIN_VERSION,
      .name = "dnnl",
      .patterns =
          "conv1d|conv2d|conv3d|matmul add? add? relu|clip|sigmoid|tanh?;"
          "add|subtract|multiply relu|clip|sigmoid|tanh",
      .layouts = "conv1d=NWC,OIW; conv2d=NHWC,OIHW; conv3d=NDHWC,OIDHW",
      .prepare = [] { return guarded(dnnl::load); },
      .refuse = [](const char* json) { return guarded([&] { const RegionState state(json); }); },
      .create = [](const char* json,
                   void** state) { return guarded([&] { *state = new RegionState(json); }); },
      .run =
          [](void* state, void* const* tensors, const std::int64_t* sizes,
             const tw_services* services) {
            return guarded(
                [&] { static_cast<RegionState*>(state)->run(tensors, sizes, *services); });
          },
      .destroy = [](void* state) { delete static_cast<RegionState*>(state); },
      .parallel_for = parallel_for};
  return plugin;
}

std::string dnnl_status() { return dnnl::load(); }

}  // namespace tw::runtime
