#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "direct/segment_keeper.h"
#include "direct/span_processor.h"

namespace nessie::internal {

/// Counts a node's keys and memory. Clients change both without the node, so it has to walk the
/// whole index and every side table, which it does in slices, with the node's other work between.
/// Keys that have expired are left out, whether or not they have been swept.
class UsageCounter {
 public:
  using Callback = std::function<void(const NodeStatistics&)>;

  UsageCounter(SpanProcessor& spans, SegmentKeeper& segments);

  /// `done` gets the figures of the next count to begin, in a later poll.
  void request(Callback done);
  /// The running totals, with the figures of the last count.
  [[nodiscard]] NodeStatistics latest() const;

  /// Runs for as long as the node does.
  Task<> serve();

 private:
  /// One-sided reads of equal length from another node.
  struct Fetch {
    std::vector<std::uint64_t> offsets;
    std::size_t words_each = 1;
    std::vector<std::uint64_t> words{};
    bool succeeded = false;
  };
  /// Another node that holds values of this one's keys.
  struct Holder {
    std::vector<CellAddress> places;  ///< Of those in the current slice.
    std::shared_ptr<Fetch> block_table;
    bool fetching = false;
  };

  Task<std::uint64_t> count_keys(std::uint64_t first, std::uint64_t end);
  Task<std::uint64_t> count_expired_at(unsigned node);
  Task<> fetch_from(NodeConnection& link, std::shared_ptr<Fetch> fetch);
  Task<> run_fetch(NodeConnection& link, std::shared_ptr<Fetch> fetch);

  SpanProcessor& spans_;
  SegmentKeeper& segments_;
  std::vector<Callback> waiting_;
  std::vector<Holder> holders_;
  NodeStatistics counted_;
};

}  // namespace nessie::internal
