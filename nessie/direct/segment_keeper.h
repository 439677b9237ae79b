#pragma once

#include <optional>

#include "direct/held_segment.h"
#include "format/cuckoo_search.h"
#include "protocol/rights.h"
#include "protocol/scan.h"
#include "shard/index_pages.h"

namespace nessie::internal {

/// Does all that takes whole segments of a direct shard's index, one job at a time: it splits and
/// merges them as the load changes, and lists their keys for scans.
class SegmentKeeper {
 public:
  enum class Job : std::uint8_t { kNone, kSplit, kMerge };

  /// `cluster` is that of the engine which runs the callers' operations.
  SegmentKeeper(Cluster& cluster, ShardMemory& memory);

  Task<> serve();
  /// Answers in a later poll, with the keys that `rights` may read.
  void scan(Responder responder, const ScanRequest& request, const Rights& rights);

  /// Tries this next, whatever the load, which lets a simulation resize all the time.
  void force(Job job);

  /// Keeps the shape from changing while it exists, for a walk over the slots. A walk has to wait
  /// until `resizing` is false before it starts.
  [[nodiscard]] Pin pin_shape() { return Pin(walks_); }
  [[nodiscard]] bool resizing() const { return resizing_; }
  /// For such a walk: the slot's word, or the one that a hold has replaced.
  [[nodiscard]] Slot word_behind(std::uint64_t slot) const;

 private:
  struct Scan {
    Responder responder;
    ScanRequest request;
    Rights rights;
  };

  [[nodiscard]] const IndexGeometry& index() const { return memory_.layout().index; }
  [[nodiscard]] std::uint64_t count_keys(std::uint32_t segment) const;
  [[nodiscard]] Job choose_job();
  void publish(IndexShape shape);

  Task<bool> split();
  Task<bool> merge();
  /// Gives the last segment's keys places in its parent. Changes nothing if it returns false.
  [[nodiscard]] bool plan_merge();

  Task<> answer(Scan scan);
  Task<Result<void>> list(const ScanRange& range, std::string& keys);

  Cluster& cluster_;
  Context& context_;
  ShardMemory& memory_;
  IndexPages pages_;
  HeldSegment parent_;
  HeldSegment child_;
  CuckooSearch search_;
  std::vector<SlotSwap> swaps_;
  Queue<Scan> scans_;
  std::optional<Holds::FullSegment> full_;
  Job forced_ = Job::kNone;
  std::uint64_t last_count_ = 0;
  bool load_changed_ = false;
  bool resizing_ = false;
  unsigned walks_ = 0;
};

}  // namespace nessie::internal
