#include "client/transaction_scan.h"

#include <algorithm>

#include "client/transaction_runner.h"

namespace nessie::internal {
namespace {

constexpr std::size_t kMaxGatheredEntries = 1024;

}  // namespace

TransactionScan::TransactionScan(TransactionRunner& runner, std::string_view table,
                                 const KeyRange& keys, const RangeOptions& options)
    : runner_(runner), attempt_(runner.state().attempt()), name_(table), wants_(options) {
  // Its own erasures may hide any number of the store's entries, so the limit is kept here.
  open(nullptr, table, keys, {.reverse = options.reverse, .keys_only = options.keys_only});
  unread_.assign(keys);
  ended_ = unread_.view().empty();
}

Result<void> TransactionScan::check_usable() const {
  if (runner_.busy()) return fail(transaction_busy());
  TransactionState& state = runner_.state();
  if (state.attempt() != attempt_) {
    return fail(Errc::kInvalidArgument, "the cursor's transaction has ended; ask for a new cursor");
  }
  if (!is_table_name(name_)) state.fail_with(bad_table_name());
  return {};
}

Cursor::Page TransactionScan::gathered() const {
  if (const std::optional<Error>& failure = runner_.state().failure()) return fail(*failure);
  return std::span<const TableEntry>(entries_);
}

Cursor::Page TransactionScan::next_page() {
  if (const Result<void> usable = check_usable(); !usable) return fail(usable.error());
  if (!take_entries(1)) runner_.run_scan(*this, 1);
  return gathered();
}

Result<void> TransactionScan::start(Engine& engine, std::function<void(Cursor::Page)> done) {
  if (Result<void> usable = check_usable(); !usable) return usable;
  if (!runner_.state().belongs_to(engine.context())) return fail(transaction_of_other_store());
  runner_.start_scan(engine, *this, kMaxGatheredEntries, [this, done = std::move(done)] {
    if (done) done(gathered());
  });
  return {};
}

Task<> TransactionScan::gather(Context& context, TableRunner& tables, std::size_t wanted) {
  while (!take_entries(wanted)) {
    PageQuery query = next_query();
    if (wants_.limit != SIZE_MAX) {
      query.max_entries = std::min(std::min(wants_.limit - given_, kMaxGatheredEntries) + hidden_,
                                   kMaxGatheredEntries);
    }
    const Result<void> filled = co_await tables.read_page(query, page_, context.deadline());
    next_ = 0;
    if (filled) {
      advance(page_, page_.entries.size());
    } else {
      runner_.state().fail_with(without_effect(filled.error()));
    }
  }
}

bool TransactionScan::take_entries(std::size_t wanted) {
  entries_.clear();
  copies_.clear();
  copied_bytes_ = 0;
  while (!ended_ && given_ < wants_.limit && entries_.size() < wanted && copied_bytes_ < kMiB &&
         !runner_.state().failure()) {
    if (next_ == page_.entries.size() && !finished()) return !entries_.empty();
    ended_ = !take_entry();
  }
  return true;
}

bool TransactionScan::take_entry() {
  TransactionState& state = runner_.state();
  const TableEntry* stored = next_ < page_.entries.size() ? &page_.entries[next_] : nullptr;
  const TransactionKey* own = state.first_write(name_, unread_.view(), wants_.reverse);
  const std::string_view own_key = own != nullptr ? NamedKey::of(own->name).key : "";
  if (own != nullptr && stored != nullptr && own_key != stored->key) {
    if ((own_key < stored->key) != wants_.reverse) {
      stored = nullptr;
    } else {
      own = nullptr;
    }
  }
  if (own == nullptr && stored == nullptr) {
    pass(std::nullopt);
    return false;
  }
  pass(own != nullptr ? own_key : stored->key);
  if (stored != nullptr) {
    ++next_;
    if (read_) state.note_entry(*read_, *stored);
  }
  if (own == nullptr) {
    entries_.push_back(*stored);
  } else if (own->present()) {
    const std::string_view key = copies_.emplace_back(own_key);
    const std::string_view value = copies_.emplace_back(wants_.keys_only ? "" : own->value);
    copied_bytes_ += key.size() + value.size();
    entries_.push_back({key, value, own->current.expiry, own->current.version});
  } else {
    ++hidden_;
    return true;
  }
  ++given_;
  return true;
}

void TransactionScan::pass(std::optional<std::string_view> key) {
  TransactionState& state = runner_.state();
  const Bounds rest = unread_.view();
  if (!read_) read_ = state.add_range(name_, rest);
  if (!read_) return;
  RangeRead& read = state.ranges()[*read_];
  if (wants_.reverse) {
    read.low = key.value_or(rest.from);
    if (key) unread_.pass(*key, true);
  } else if (key) {
    unread_.pass(scratch_.assign(*key).append(1, '\0'), false);
    read.high = scratch_;
  } else {
    read.high = rest.to;
  }
}

}  // namespace nessie::internal
