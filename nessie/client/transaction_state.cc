#include "client/transaction_state.h"

#include <algorithm>

#include "client/engine.h"
#include "format/rules.h"
#include "format/tree_node.h"

namespace nessie::internal {
namespace {

// What an empty transaction keeps for its next use.
constexpr std::size_t kMaxKeptKeys = 64;
constexpr std::size_t kMaxKeptValueBytes = 4 * kKiB;

Error transaction_too_long() {
  return {Errc::kTooLarge,
          "the transaction's keys and new values are over the limit of 120 MiB; split it"};
}

Outcome outcome_to_report(const TransactionKey& key) {
  Outcome outcome = key.current;
  outcome.number = 0;
  outcome.scheme = key.scheme().value_or(Scheme());
  return outcome;
}

Result<Outcome> read_buffered(const TransactionKey& key, const Operation& operation) {
  if (!key.present()) return fail(Errc::kNotFound, "no such key");
  const Sink sink{operation.buffer, operation.text};
  if (operation.verb == Verb::kInspect || sink.fill(bytes_of(key.value))) {
    return outcome_to_report(key);
  }
  if (sink.out_of_memory) return fail(cannot_allocate());
  return fail(Errc::kTooLarge,
              "the value is longer than the buffer; inspect the key for its length");
}

}  // namespace

void TransactionState::open(Context& context) {
  clear();
  key_seed_ = context.key_seed;
  has_schemes_ = context.owners_write();
  random_ = Random(context.random.next());
}

void TransactionState::clear() {
  if (size_ > kMaxKeptKeys) {
    keys_ = std::vector<TransactionKey>();
    queue_ = std::vector<std::uint32_t>();
    table_ = std::vector<std::uint32_t>(16);
  } else if (size_ > 0) {
    for (TransactionKey& key : keys()) {
      if (key.name.capacity() > kMaxKeptValueBytes) std::string().swap(key.name);
      if (key.value.capacity() > kMaxKeptValueBytes) std::string().swap(key.value);
    }
    std::ranges::fill(table_, 0);
  }
  if (std::exchange(uses_tables_, false)) {
    ranges_ = std::vector<RangeRead>();
    unordered_writes_ = std::vector<std::uint32_t>();
    ordered_writes_.clear();
  }
  ++attempt_;
  queue_.clear();
  size_ = counted_keys_ = bytes_read_ = step_bytes_ = 0;
  must_read_ = conflicted_ = discarded_ = false;
  failure_.reset();
}

void TransactionState::fail_with(Error error) {
  if (!failure_) failure_ = std::move(error);
}

// The table of keys

std::size_t TransactionState::slot_of(std::string_view name, std::uint64_t hash) const {
  const std::size_t mask = table_.size() - 1;
  std::size_t slot = hash & mask;
  for (; table_[slot] != 0; slot = (slot + 1) & mask) {
    const TransactionKey& key = keys_[table_[slot] - 1];
    if (key.hash == hash && key.name == name) break;
  }
  return slot;
}

const TransactionKey* TransactionState::find(std::string_view name) const {
  const std::uint32_t entry = table_[slot_of(name, hash_bytes(bytes_of(name), key_seed_))];
  return entry != 0 ? &keys_[entry - 1] : nullptr;
}

void TransactionState::grow_table() {
  table_.assign(2 * table_.size(), 0);
  for (std::uint32_t at = 0; at < size_; ++at) {
    table_[slot_of(keys_[at].name, keys_[at].hash)] = at + 1;
  }
}

bool TransactionState::count_key(std::size_t bytes) {
  step_bytes_ += bytes;
  if (++counted_keys_ > kMaxTransactionKeys) {
    fail_with({Errc::kTooLarge, "the transaction is over the limit of 1,048,576 keys; split it"});
  }
  if (step_bytes_ > kMaxTransactionBytes) fail_with(transaction_too_long());
  return !failure_;
}

TransactionKey* TransactionState::add(std::string_view key, std::optional<std::string_view> table) {
  if (table && !is_table_name(*table)) fail_with(bad_table_name());
  if (failure_) return nullptr;
  if (2 * size_ >= table_.size()) grow_table();
  if (table) NamedKey{*table, key}.encode_into(named_);
  const std::string_view name = table ? named_ : key;
  const std::uint64_t hash =
      table ? hash_in_table(key_seed_, *table, key) : hash_bytes(bytes_of(key), key_seed_);
  std::uint32_t& entry = table_[slot_of(name, hash)];
  if (entry != 0) return &keys_[entry - 1];

  Operation read = Operation::inspect(key);
  read.table = table;
  failure_ = check_operation(read, has_schemes_, false);
  if (!count_key(sizeof(StepHead) + key.size() + (table ? kEntryPrefixBytes : 0))) return nullptr;
  uses_tables_ = uses_tables_ || table;

  if (size_ == keys_.size()) keys_.emplace_back();
  TransactionKey& added = keys_[size_];
  static_cast<KeyProgress&>(added) = KeyProgress();
  added.hash = hash;
  added.in_table = table.has_value();
  added.name = name;
  added.value.clear();
  entry = static_cast<std::uint32_t>(++size_);
  return &added;
}

// Ranges

const TransactionKey* TransactionState::first_write(std::string_view table, const Bounds& bounds,
                                                    bool reverse) {
  for (const std::uint32_t position : unordered_writes_) {
    ordered_writes_.emplace(keys_[position].name, position);
  }
  unordered_writes_.clear();
  if (ordered_writes_.empty()) return nullptr;
  NamedKey{table, reverse ? bounds.to.value_or("") : bounds.from}.encode_into(named_);
  if (reverse && !bounds.to) named_ = end_of_prefix(named_);
  auto found = ordered_writes_.lower_bound(named_);
  if (found == (reverse ? ordered_writes_.begin() : ordered_writes_.end())) return nullptr;
  if (reverse) --found;
  const NamedKey named = NamedKey::of(found->first);
  return named.table == table && bounds.contains(named.key) ? &keys_[found->second] : nullptr;
}

std::optional<std::size_t> TransactionState::add_range(std::string_view table,
                                                       const Bounds& bounds) {
  const std::size_t bound_bytes = bounds.from.size() + bounds.to.value_or("").size();
  if (!count_key(sizeof(StepHead) + kEntryPrefixBytes + bound_bytes)) return std::nullopt;
  uses_tables_ = true;
  ranges_.push_back(
      {std::string(table), std::string(bounds.from), std::optional<std::string>(bounds.to)});
  return ranges_.size() - 1;
}

void TransactionState::note_entry(std::size_t range, const TableEntry& entry) {
  if (!count_key(entry.key.size())) return;
  ranges_[range].entries.push_back({entry.version, entry.key.size()});
  ranges_[range].keys.append(entry.key);
}

// Reading

void TransactionState::enqueue(TransactionKey& key) {
  if (std::exchange(key.queued, true)) return;
  queue_.push_back(static_cast<std::uint32_t>(&key - keys_.data()));
}

void TransactionState::require(TransactionKey& key, ReadDepth depth) {
  if (key.written || key.overwritten) return;
  key.needed = std::max(key.needed, depth);
  if (key.read >= depth) return;
  must_read_ = true;
  enqueue(key);
}

void TransactionState::require(std::string_view name, ReadDepth depth) {
  if (TransactionKey* const key = add(name)) require(*key, depth);
}

void TransactionState::hint(const Operation& read) {
  if (check_operation(read, has_schemes_, false)) return;
  TransactionKey* const key = add(read.key, read.table);
  if (key == nullptr || key->written || key->read != ReadDepth::kNothing) return;
  key->hinted = true;
  enqueue(*key);
}

void TransactionState::plan(const Operation& operation) {
  if (auto error = check_operation(operation, has_schemes_, false)) fail_with(std::move(*error));
  TransactionKey* const key = add(operation.key, operation.table);
  if (key == nullptr) return;
  const Write change = Write::of(operation);
  if (operation.verb == Verb::kPut && change.is_blind()) {
    key->overwritten = true;
  } else {
    const bool needs_value = operation.verb != Verb::kInspect && change.reads_value();
    require(*key, needs_value ? ReadDepth::kValue : ReadDepth::kHeader);
  }
}

void TransactionState::record(TransactionKey& key, const Outcome& found, ReadDepth depth,
                              std::uint64_t absence) {
  conflicted_ |= key.read != ReadDepth::kNothing && key.expected != expectation_of(found);
  key.expected = expectation_of(found);
  key.current = found;
  key.seen = {found.version, key.present() ? 0 : absence};
  key.read = key.present() ? depth : ReadDepth::kValue;
  if (!key.present() || depth != ReadDepth::kValue) key.value.clear();
  bytes_read_ += key.value.size();
}

void TransactionState::clear_queue() {
  for (const std::uint32_t position : queue_) keys_[position].queued = false;
  queue_.clear();
  must_read_ = false;
}

// Writing

void TransactionState::set_written(TransactionKey& key, const Outcome& outcome,
                                   std::string_view value) {
  step_bytes_ = step_bytes_ - (key.written ? key.value.size() : 0) + value.size();
  if (step_bytes_ > kMaxTransactionBytes) return fail_with(transaction_too_long());
  if (value.data() != key.value.data()) {
    const Sink copy{.text = &key.value};
    if (!copy.fill(bytes_of(value))) return fail_with(cannot_allocate());
  }
  key.current = outcome;
  if (!std::exchange(key.written, true) && key.in_table) {
    unordered_writes_.push_back(static_cast<std::uint32_t>(&key - keys_.data()));
  }
}

void TransactionState::erase_unread(std::string_view name, std::optional<std::string_view> table) {
  if (TransactionKey* const key = add(name, table)) set_written(*key, Outcome(), "");
}

Result<Outcome> TransactionState::write(TransactionKey& key, const Operation& operation) {
  const Write change = Write::of(operation);
  const EntryHeader header{.version = key.current.version,
                           .expiry_ms = key.current.expiry.time_since_epoch().count(),
                           .scheme = code_of(key.current.scheme)};
  const bool present = key.present();
  if (auto error = refusal_of(change, present ? &header : nullptr)) return fail(std::move(*error));
  if (operation.verb == Verb::kErase) {
    set_written(key, Outcome(), "");
    return Outcome();
  }
  std::string digits;
  const Result<Mutation> mutation = mutation_of(change, present ? &header : nullptr, key.value,
                                                random_.next(), scheme_of(kNoSchemeGiven), digits);
  if (!mutation) return fail(mutation.error());
  set_written(key, mutation->outcome, mutation->value);
  Outcome outcome = outcome_to_report(key);
  outcome.number = mutation->outcome.number;
  return outcome;
}

void TransactionState::apply(Operation& operation) {
  if (TransactionKey* const key = add(operation.key, operation.table)) {
    const bool reads = operation.verb == Verb::kGet || operation.verb == Verb::kInspect;
    operation.result = reads ? read_buffered(*key, operation) : write(*key, operation);
  }
  if (failure_) operation.result = fail(*failure_);
}

}  // namespace nessie::internal
