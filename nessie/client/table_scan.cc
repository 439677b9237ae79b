#include "client/table_scan.h"

#include <algorithm>
#include <typeinfo>

namespace nessie::internal {
namespace {

/// A loop that has no limit often stops early, so pages start at this many entries and grow.
constexpr std::size_t kFirstPageEntries = 16;
constexpr std::size_t kMaxPageEntries = 1024;
constexpr std::size_t kMaxPageBytes = 256 * kKiB;

/// The scan whose memory this thread's next one takes.
struct SpareScan {
  SpareScan() = default;
  SpareScan(const SpareScan&) = delete;
  SpareScan& operator=(const SpareScan&) = delete;
  ~SpareScan() { destroyed = true; }

  std::unique_ptr<TableScan> scan;
  /// A cursor in a static object may outlast the thread's own objects.
  static thread_local inline bool destroyed = false;
};
thread_local SpareScan spare_scan;

Error cursor_busy() {
  return {Errc::kInvalidArgument, "a call on the cursor is open; wait for its callback"};
}

}  // namespace

void OwnedBounds::assign(const KeyRange& keys) {
  from_.assign(std::max(keys.from, keys.prefix).substr(0, kMaxBoundBytes));
  raise_past_prefix(to_.assign(keys.prefix.substr(0, kMaxBoundBytes)));
  has_to_ = !to_.empty();
  if (keys.to && (!has_to_ || *keys.to < to_)) pass(keys.to->substr(0, kMaxBoundBytes), true);
}

void OwnedBounds::pass(std::string_view boundary, bool reverse) {
  (reverse ? to_ : from_).assign(boundary);
  has_to_ = has_to_ || reverse;
}

std::unique_ptr<TableScan> TableScan::make(EnginePool* engines, std::string_view table,
                                           const KeyRange& keys, const RangeOptions& options) {
  std::unique_ptr<TableScan> scan;
  if (!SpareScan::destroyed) scan = std::move(spare_scan.scan);
  if (!scan) scan = std::make_unique<TableScan>();
  scan->open(engines, table, keys, options);
  return scan;
}

void TableScan::recycle(std::unique_ptr<TableScan> scan) {
  if (scan == nullptr || SpareScan::destroyed) return;
  const TableScan& ended = *scan;
  if (typeid(ended) != typeid(TableScan) || ended.busy_) return;
  const TablePage& page = scan->page_;
  if (page.long_value.capacity() + page.reply.capacity() + 8 * page.read.storage.capacity() >
      4 * kMaxPageBytes) {
    return;
  }
  scan->page_.table = nullptr;
  scan->page_.clear();
  spare_scan.scan = std::move(scan);
}

void TableScan::open(EnginePool* engines, std::string_view table, const KeyRange& keys,
                     const RangeOptions& options) {
  engines_ = engines;
  table_.assign(table);
  bounds_.assign(keys);
  options_ = options;
  left_ = options.limit;
  page_entries_ = options.limit != SIZE_MAX ? kMaxPageEntries : kFirstPageEntries;
}

PageQuery TableScan::next_query() const {
  return {.table = table_,
          .bounds = bounds_.view(),
          .reverse = options_.reverse,
          .keys_only = options_.keys_only,
          .max_entries = std::min(left_, page_entries_),
          .max_bytes = kMaxPageBytes};
}

void TableScan::advance(const TablePage& page, std::size_t given) {
  left_ = page.more ? left_ - given : 0;
  if (left_ > 0) bounds_.pass(page.boundary, options_.reverse);
  page_entries_ = std::min(4 * page_entries_, kMaxPageEntries);
}

Task<Cursor::Page> TableScan::read(Context& context, TableRunner& runner) {
  while (!finished()) {
    const PageQuery query = next_query();
    const Result<void> filled = co_await runner.read_page(query, page_, context.deadline());
    if (!filled) co_return fail(filled.error());
    advance(page_, page_.entries.size());
    if (!page_.entries.empty()) co_return std::span<const TableEntry>(page_.entries);
  }
  co_return Cursor::Page();
}

Cursor::Page TableScan::next_page() {
  if (busy_) return fail(cursor_busy());
  if (finished()) return {};
  if (engines_ == nullptr) {
    return fail(Errc::kInvalidArgument, "the cursor is a session's; give it to Session::start");
  }
  return await_table_task(
      *engines_, [this](Context& context, TableRunner& runner) { return read(context, runner); });
}

Result<void> TableScan::start(Engine& engine, std::function<void(Cursor::Page)> done) {
  if (std::exchange(busy_, true)) return fail(cursor_busy());
  done_ = std::move(done);
  engine.start(*this);
  return {};
}

Task<> TableScan::run(Engine& engine, OperationRunner& runner) {
  outcome_ = co_await read(engine.context(), runner.tables());
}

void TableScan::finish(Engine& /*engine*/) {
  busy_ = false;
  // The callback may destroy the cursor.
  const std::function<void(Cursor::Page)> done = std::exchange(done_, {});
  if (done) done(std::exchange(outcome_, {}));
}

}  // namespace nessie::internal
