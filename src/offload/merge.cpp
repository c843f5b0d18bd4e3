#include "offload/merge.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <utility>

namespace tw {
namespace {

/// The graph of the clusters so far, which never has a cycle. A cluster goes by one of its
/// vertices.
class Clusters {
 public:
  explicit Clusters(std::size_t count) : parents_(count), successors_(count), seen_(count) {
    std::iota(parents_.begin(), parents_.end(), 0);
  }

  std::size_t of(std::size_t vertex) {
    while (parents_[vertex] != vertex) vertex = parents_[vertex] = parents_[parents_[vertex]];
    return vertex;
  }

  void add_edge(std::size_t from, std::size_t to) { successors_[of(from)].push_back(to); }

  const std::vector<std::size_t>& successors(std::size_t cluster) {
    std::vector<std::size_t>& list = successors_[cluster];
    for (std::size_t& vertex : list) vertex = of(vertex);
    std::erase(list, cluster);
    std::ranges::sort(list);
    list.erase(std::unique(list.begin(), list.end()), list.end());
    return list;
  }

  /// Joins a producer's cluster and its consumer's, unless a third lies on a path between them.
  void try_to_join(std::size_t producer, std::size_t consumer) {
    const std::size_t from = of(producer);
    const std::size_t to = of(consumer);
    if (from == to) return;
    ++search_;
    std::vector<std::size_t> pending = successors(from);
    std::erase(pending, to);
    while (!pending.empty()) {
      const std::size_t cluster = pending.back();
      pending.pop_back();
      if (cluster == to) return;
      if (std::exchange(seen_[cluster], search_) == search_) continue;
      const std::vector<std::size_t>& next = successors(cluster);
      pending.insert(pending.end(), next.begin(), next.end());
    }
    parents_[to] = from;
    successors_[from].insert(successors_[from].end(), successors_[to].begin(),
                             successors_[to].end());
  }

 private:
  std::vector<std::size_t> parents_;
  std::vector<std::vector<std::size_t>> successors_;
  std::vector<std::size_t> seen_;  ///< The last search that met each cluster.
  std::size_t search_ = 0;
};

}  // namespace

std::vector<std::vector<std::size_t>> merge_without_cycles(const std::vector<Mergeable>& vertices) {
  Clusters clusters(vertices.size());
  for (std::size_t i = 0; i < vertices.size(); ++i) {
    const Mergeable& vertex = vertices[i];
    for (const auto* earlier : {&vertex.inputs, &vertex.after}) {
      for (const std::size_t other : *earlier) clusters.add_edge(other, i);
    }
    // One join may open the way for another, whose path led through the cluster just joined.
    for (std::size_t before = vertices.size(); vertex.colour >= 0 && before != clusters.of(i);) {
      before = clusters.of(i);
      for (const std::size_t input : vertex.inputs) {
        if (vertices[input].colour == vertex.colour) clusters.try_to_join(input, i);
      }
    }
  }

  std::map<std::size_t, std::vector<std::size_t>> members;
  for (std::size_t i = 0; i < vertices.size(); ++i) members[clusters.of(i)].push_back(i);
  std::vector<std::size_t> waiting(vertices.size());
  for (const auto& [cluster, list] : members) {
    for (const std::size_t next : clusters.successors(cluster)) ++waiting[next];
  }
  std::set<std::size_t> ready;  // By last vertex, which disturbs the given order least.
  for (const auto& [cluster, list] : members) {
    if (waiting[cluster] == 0) ready.insert(list.back());
  }
  std::vector<std::vector<std::size_t>> order;
  while (!ready.empty()) {
    const std::size_t cluster = clusters.of(ready.extract(ready.begin()).value());
    order.push_back(members[cluster]);
    for (const std::size_t next : clusters.successors(cluster)) {
      if (--waiting[next] == 0) ready.insert(members[next].back());
    }
  }
  return order;
}

}  // namespace tw
