#include "nessie/table.h"

#include "client/table_scan.h"

namespace nessie {
namespace {

using internal::await_table_task;
using internal::Context;
using internal::TableRunner;
using rocketnet::fail;

constexpr internal::RunOptions kTableRunOptions{.by_node = false};

/// With nothing else open on its engine, an operation needs no turn on its key.
void run_alone(internal::EnginePool& engines, Operation& operation) {
  if (engines.inherited()) [[unlikely]] {
    operation.result = fail(internal::used_after_fork());
    return;
  }
  const auto engine = engines.take();
  TableRunner& runner = engine->own_runner().tables();
  if (runner.read_mapped(operation)) return engine->poll_if_due();
  engine->await_and_poll(runner.run(operation, engine->context().deadline(), kTableRunOptions));
}

Result<Version> version_written(const Result<Outcome>& result) {
  return result.map([](const Outcome& outcome) { return outcome.version; });
}

/// Gathers the entries of a load, and sends them when it has enough. It holds no engine meanwhile,
/// so the source may take any time, and may use the client.
class LoadBuffer {
 public:
  LoadBuffer(internal::EnginePool& engines, const Table& table, std::optional<Scheme> scheme)
      : engines_(engines), table_(table), scheme_(scheme) {}

  [[nodiscard]] Result<void> add(const TableEntry& entry) {
    constexpr std::size_t kFullBytes = 4 * rocketnet::kMiB;
    const std::size_t bytes = internal::listed_bytes(entry);
    if (bytes > internal::LoadRequest::kMaxBytes) {
      Operation put = Operation::put(entry.key, entry.value, entry.expiry);
      put.scheme = scheme_;
      return flush().and_then([&] { return table_.run(put).map([](const Outcome&) {}); });
    }
    list_.resize(list_.size() + bytes);
    internal::put_entry(std::as_writable_bytes(std::span(list_)).last(bytes).data(), entry);
    return list_.size() + internal::LoadRequest::kMaxBytes < kFullBytes ? Result<void>() : flush();
  }

  [[nodiscard]] Result<void> flush() {
    if (list_.empty()) return {};
    Result<void> loaded = await_table_task(engines_, [this](Context&, TableRunner& runner) {
      return runner.load(table_.name(), list_, scheme_);
    });
    list_.clear();
    return loaded;
  }

 private:
  internal::EnginePool& engines_;
  const Table& table_;
  const std::optional<Scheme> scheme_;
  std::string list_;
};

/// `number` counts from 1.
Result<void> check_loaded(const TableEntry& entry, std::uint64_t number, std::string_view last) {
  const auto refuse = [number](const Error& why) {
    return fail(why.within("entry " + std::to_string(number)));
  };
  if (entry.key.size() > kMaxTableKeyBytes) return refuse(internal::table_key_too_long());
  if (number == 1 || entry.key > last) return {};
  if (entry.key == last) {
    return refuse(Error(Errc::kInvalidArgument, "its key repeats the one before; give each once"));
  }
  return refuse(Error(Errc::kInvalidArgument,
                      "its key is less than the one before; sort the keys by their bytes"));
}

}  // namespace

Cursor::Cursor(std::unique_ptr<internal::TableScan> scan) : scan_(std::move(scan)) {}

Cursor::Cursor(Cursor&& other) noexcept
    : scan_(std::move(other.scan_)), page_(std::exchange(other.page_, {})) {}

Cursor& Cursor::operator=(Cursor&& other) noexcept {
  std::swap(scan_, other.scan_);
  std::swap(page_, other.page_);
  return *this;
}

Cursor::~Cursor() { internal::TableScan::recycle(std::move(scan_)); }

Cursor::Iterator Cursor::begin() {
  if (!page_ || page_->empty()) page_ = read_page();
  return Iterator(*this);
}

Cursor::Page Cursor::next_page() {
  Page unpassed = std::exchange(page_, {});
  return unpassed && !unpassed->empty() ? unpassed : read_page();
}

Cursor::Page Cursor::read_page() { return scan_->next_page(); }

Result<bool> Table::exists() const {
  if (!internal::is_table_name(name_)) return fail(internal::bad_table_name());
  const auto refresh = [this](Context& context, TableRunner& runner) {
    return runner.refresh(name_, context.deadline());
  };
  return await_table_task(*engines_, refresh).map([](const internal::TableRef& table) {
    return table != nullptr;
  });
}

Result<Outcome> Table::run(Operation operation) const {
  operation.table = name_;
  run_alone(*engines_, operation);
  return std::move(operation.result);
}

void Table::run(std::span<Operation> batch) const {
  for (Operation& operation : batch) operation.table = name_;
  engines_->run(batch);
  for (Operation& operation : batch) operation.table.reset();  // The batch may outlast the name.
}

Result<std::string> Table::get(std::string_view key) const {
  std::string value;
  return run(Operation::get(key, value)).map([&](const Outcome&) { return std::move(value); });
}

Result<Outcome> Table::get(std::string_view key, MutableBytes into) const {
  return run(Operation::get(key, into));
}

Result<Version> Table::put(std::string_view key, std::string_view value, Expiry expiry) const {
  return version_written(run(Operation::put(key, value, expiry)));
}

Result<Version> Table::put_if_absent(std::string_view key, std::string_view value,
                                     Expiry expiry) const {
  return version_written(run(Operation::put(key, value, expiry).if_absent()));
}

Result<Version> Table::put_if_version(std::string_view key, std::string_view value,
                                      Version expected, Expiry expiry) const {
  return version_written(run(Operation::put(key, value, expiry).if_version(expected)));
}

Result<void> Table::erase(std::string_view key) const {
  return run(Operation::erase(key)).map([](const Outcome&) {});
}

Result<void> Table::erase_if_version(std::string_view key, Version expected) const {
  return run(Operation::erase(key).if_version(expected)).map([](const Outcome&) {});
}

Result<std::int64_t> Table::increment(std::string_view key, std::int64_t delta,
                                      Expiry expiry) const {
  return run(Operation::increment(key, delta, expiry)).map([](const Outcome& sum) {
    return sum.number;
  });
}

Cursor Table::range(const KeyRange& keys, const RangeOptions& options) const {
  return Cursor(internal::TableScan::make(engines_, name_, keys, options));
}

Result<std::uint64_t> Table::erase_range(const KeyRange& keys) const {
  if (!internal::is_table_name(name_)) return fail(internal::bad_table_name());
  internal::OwnedBounds bounds;
  bounds.assign(keys);
  return await_table_task(*engines_, [&](Context&, TableRunner& runner) {
    return runner.erase_range(name_, bounds.view());
  });
}

Result<std::uint64_t> Table::load(const Source& next, std::optional<Scheme> scheme) const {
  if (!internal::is_table_name(name_)) return fail(internal::bad_table_name());
  LoadBuffer buffer(*engines_, *this, scheme);
  std::string last;
  for (std::uint64_t count = 0;; ++count) {
    TableEntry entry;
    Result<bool> more = next(entry);
    if (more.value_or(false)) more = check_loaded(entry, count + 1, last).map([] { return true; });
    if (!more.value_or(false)) {
      if (const Result<void> sent = buffer.flush(); !sent) return fail(sent.error());
      return more.map([count](bool) { return count; });
    }
    last.assign(entry.key);
    if (const Result<void> added = buffer.add(entry); !added) return fail(added.error());
  }
}

Table Client::table(std::string_view name) { return {*engines_, name}; }

Result<std::vector<std::string>> Client::tables() {
  std::vector<std::string> names;
  return await_table_task(*engines_,
                          [&](Context&, TableRunner& runner) { return runner.list(names); })
      .map([&] { return std::move(names); });
}

Result<void> Client::drop_table(std::string_view name) {
  if (!internal::is_table_name(name)) return fail(internal::bad_table_name());
  return await_table_task(*engines_,
                          [name](Context&, TableRunner& runner) { return runner.drop(name); });
}

}  // namespace nessie
