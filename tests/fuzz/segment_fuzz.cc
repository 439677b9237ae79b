// A store's segments, indexes and journal. The input is a script that fills a real store and then
// damages its files, with or without mending their checksums. The store must open, and then work.

#include <map>
#include <string>

#include "base/check.h"
#include "rbmq/log/format.h"
#include "rbmq/records/batch_builder.h"
#include "rocketnet/log.h"
#include "sim/disk.h"
#include "sim/timeline.h"

namespace {

using namespace rbmq;
using namespace rbmq::internal;
using namespace rbmq::internal::log;
using namespace std::chrono_literals;
using rocketnet::bytes_of;
using rocketnet::must;
using rocketnet::text_of;

struct Step {
  std::uint8_t action;
  std::uint8_t small;
  std::uint16_t large;
};

MutableBytes writable(std::string& text) { return std::as_writable_bytes(std::span(text)); }

/// Gives the batches of a segment, or the frames of another file, the checksums of their bytes.
void mend_checksums(std::string& file, bool is_segment) {
  Bytes rest = bytes_of(file);
  const auto place_of = [&](Bytes part) { return part.data() - bytes_of(file).data(); };
  if (is_segment) {
    BatchHeader header;
    while (const auto batch = take_batch(rest, header))
      seal_batch(writable(file).subspan(place_of(*batch), batch->size()), header);
    return;
  }
  storage::FileHeader header;
  storage::FrameHeader frame;
  if (!rocketnet::internal::take_into(rest, header)) return;
  while (rocketnet::internal::take_into(rest, frame) && frame.tag == storage::kFrameTag &&
         frame.payload_bytes <= rest.size()) {
    const std::size_t at = place_of(rest) - sizeof frame;
    frame =
        make_frame_header(header, at, frame.type, rest.first(frame.payload_bytes), frame.synced);
    rocketnet::internal::put_bytes(&writable(file)[at], rocketnet::internal::encode(frame));
    rest = rest.subspan(frame.payload_bytes);
  }
}

class Script {
 public:
  explicit Script(std::uint8_t flags) {
    config_.segment_bytes = flags % 2 == 0 ? 1000 : 12'000;
    config_.segment_ms = 1000;
    config_.compacts = (flags & 2) != 0;
    if ((flags & 4) != 0) config_.retention_bytes = 20'000;
    disk_.set_capacity(4 * kMiB);
    open();
  }

  void take(const Step& step) {
    const unsigned action = step.action % 16;
    if (action >= 11) return damage(action, step);
    if (!store_ && !open()) return;
    const Offset offset = step.large % (std::min<Offset>(log_->end_offset(), 1000) + 1);
    if (action <= 5) append(step, action == 5);
    if (action == 6) pending_ = log_->truncate(offset, [](const Outcome<void>&) {});
    if (action == 7) pending_ = log_->advance_start(offset, [](const Outcome<void>&) {});
    if (action == 8) pending_ = log_->find_time(step.large - 3, INT64_MAX, [](const auto&) {});
    if (action == 9) now_ += 31s;
    if (action == 10) check_reads();
    run();
    log_->set_committed(log_->safe_offset());
  }

  void finish() {
    if (store_ || open()) check_reads();
  }

 private:
  bool open() {
    auto store = LogStore::open(worker_, must(storage::Folder::create(disk_, "/logs")), {});
    // A flipped version reads as a later one, and a forged position may fill the disk.
    ROCKET_CHECK(store || store.error().code() == Errc::kUnsupported || is_forged_);
    if (!store) return false;
    store_ = std::move(*store);
    log_ = &store_->open_log({1, 0}, config_);
    return true;
  }

  /// Until nothing has happened for longer than a job takes.
  void run() {
    for (int quiet = 0, turns = 0; quiet < 2 && turns < 100; ++turns, now_ += 25ms)
      quiet = worker_.poll() == 0 ? quiet + 1 : 0;
  }

  void append(const Step& step, bool leaves_gap) {
    const std::string key = std::to_string(step.small % 32);
    const std::string value(step.large % 700, 'v');
    const Record record{bytes_of(key),
                        value.empty() ? std::nullopt : std::optional(bytes_of(value))};
    const ProducerStamp stamp{step.small % 3 - 1, 0, static_cast<std::int32_t>(sent_.size())};
    std::string batch = make_batch(std::vector(1 + step.action / 64, record), step.large, stamp,
                                   static_cast<Compression>(step.small % 7 % 5));
    const Offset base = log_->end_offset() + (leaves_gap ? 2 : 0);
    place_batch(writable(batch), base, std::clamp(log_->last_epoch(), 0, 1000) + step.small / 240);
    if (log_->append_replicated(bytes_of(batch))) sent_[base] = batch;
  }

  void damage(unsigned action, const Step& step) {
    store_.reset();
    const std::vector<std::string> paths = disk_.files();
    if (paths.empty()) return;
    const std::string& path = paths[step.small % paths.size()];
    std::string file = disk_.contents(path);
    const bool is_segment = path.ends_with(".log");
    is_exact_ = is_exact_ && (is_segment || path.ends_with(".index")) && action != 15;
    if (action == 11) return must(disk_.remove(path));
    if (file.empty()) return;
    const std::size_t at = step.large % (file.find_last_not_of('\0') % file.size() + 1);
    if (action == 12) file.resize(at);
    if (action >= 13) file[at] = static_cast<char>(file[at] ^ (1 << step.action / 32));
    if (action == 15) mend_checksums(file, is_segment);
    is_forged_ |= action == 15;
    disk_.set_contents(path, file);
  }

  void check_reads() {
    Offset from = log_->start_offset();
    for (int reads = 0; reads < 100 && from < log_->end_offset(); ++reads) {
      std::optional<Outcome<Slice>> slice;
      pending_ =
          log_->read(from, INT64_MAX, 3000, [&](Outcome<Slice> got) { slice = std::move(got); });
      run();
      ROCKET_CHECK(slice);
      if (!*slice) {
        ROCKET_CHECK(slice->error().code != Code::kCorruptMessage || log_->damage() ||
                     from < log_->start_offset());
        ++from;
        continue;
      }
      Bytes rest = (*slice)->bytes;
      BatchHeader header;
      while (const auto batch = take_batch(rest, header)) {
        ROCKET_CHECK(checksum_matches(*batch) && header.end_offset() > from);
        if (is_exact_ && !config_.compacts)
          ROCKET_CHECK(sent_[header.base_offset] == text_of(*batch));
        from = header.end_offset();
      }
      ROCKET_CHECK(rest.empty() && from == (*slice)->end_offset);
    }
  }

  Time now_ = Time() + 1h;
  rocket::sim::ManualClock clock_{now_, 1};
  Worker worker_{clock_.worker_options()};
  rocket::sim::Disk disk_{1};
  TopicConfig config_;
  std::unique_ptr<LogStore> store_;
  PartitionLog* log_ = nullptr;
  Pending pending_;
  std::map<Offset, std::string> sent_;
  bool is_exact_ = true;  ///< The journal is intact and no checksum is forged.
  bool is_forged_ = false;
};

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  if (size == 0) return 0;
  rocketnet::set_log_level(rocketnet::LogLevel::kOff);
  Script script(data[0]);
  Bytes steps = std::as_bytes(std::span(data, std::min<std::size_t>(size, 600))).subspan(1);
  while (const auto step = rocketnet::internal::take<Step>(steps)) script.take(*step);
  script.finish();
  return 0;
}
