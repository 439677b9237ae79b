#include "transactions/simulated_client.h"

#include <fmt/core.h>

namespace nessie::test {
namespace {

constexpr std::string_view kSimulatedTable = "table";

std::string name_of(unsigned key) { return fmt::format("key {}", key); }

/// What a read, or a write with a condition, has learnt of its key's state.
std::int64_t state_found(const Operation& operation) {
  if (!operation.result) return operation.result.error().code() == Errc::kExists ? kAnyValue : 0;
  if (operation.verb == Verb::kGet) return std::stoll(*operation.text);
  return operation.condition == Condition::kIfAbsent ? 0 : kAnyValue;
}

}  // namespace

std::string SimulatedCaller::draw_value(unsigned key, TransactionEvent& event) {
  event.writes.push_back({key, ++history_.last_value});
  return std::to_string(history_.last_value) + std::string(random_.below(4) == 0 ? 9000 : 0, ' ');
}

Operation SimulatedCaller::placed(Operation operation, unsigned key) const {
  if (key >= hashed_keys_) operation.table = kSimulatedTable;
  return operation;
}

void SimulatedCaller::end(std::size_t position, const std::optional<Error>& error) {
  TransactionEvent& event = history_.events[position];
  if (!error) {
    event.end = ++history_.clock;
    ++history_.commits;
  } else if (error->code() != Errc::kTimeout) {
    event = {};
    ++(error->code() == Errc::kAborted ? history_.conflicts : history_.refusals);
  }
  if (error && error->code() != Errc::kAborted) history_.last_error = error->message();
  busy_ = false;
}

void SimulatedCaller::start_single(unsigned key) {
  busy_ = true;
  keys_ = {name_of(key)};
  values_ = {""};
  TransactionEvent event{.begin = ++history_.clock};
  const std::uint64_t kind = random_.below(5);
  if (kind < 2) {
    operations_ = {Operation::get(keys_[0], values_[0])};
  } else if (kind == 2) {
    operations_ = {Operation::erase(keys_[0])};
    event.writes.push_back({key, 0});
  } else {
    values_[0] = draw_value(key, event);
    const Operation put = Operation::put(keys_[0], values_[0]);
    operations_ = {kind == 3 ? put : put.if_absent()};
    if (kind == 4) event.reads.push_back({key, 0});
  }
  operations_[0] = placed(operations_[0], key);
  history_.events.push_back(event);
  engine_.start(operations_[0],
                [this, key, kind, position = history_.events.size() - 1](Operation& done) {
                  const Errc code = done.result ? Errc() : done.result.error().code();
                  if (!done.result && code != Errc::kNotFound && code != Errc::kExists) {
                    return end(position, done.result.error());
                  }
                  if (kind != 3) history_.events[position].reads = {{key, state_found(done)}};
                  if (!done.result) history_.events[position].writes.clear();
                  end(position, std::nullopt);
                });
}

void SimulatedCaller::start(TransactionPlan plan) {
  plan_ = std::move(plan);
  attempt();
}

void SimulatedCaller::attempt() {
  busy_ = true;
  began_ = ++history_.clock;
  keys_.clear();
  for (const unsigned key : plan_.reads) keys_.push_back(name_of(key));
  values_.assign(keys_.size(), "");
  operations_.clear();
  for (std::size_t at = 0; at < keys_.size(); ++at) {
    operations_.push_back(placed(random_.below(6) == 0 ? Operation::inspect(keys_[at])
                                                       : Operation::get(keys_[at], values_[at]),
                                 plan_.reads[at]));
  }
  if (!plan_.range) return read_from(0);
  const std::string from = name_of(plan_.range->first);
  const std::string to = name_of(plan_.range->end);
  scan_.emplace(runner_, kSimulatedTable, KeyRange{from, to}, plan_.range->options);
  scanned_.clear();
  read_range();
}

void SimulatedCaller::read_range() {
  rocketnet::must(scan_->start(engine_, [this](const Cursor::Page& page) {
    // After an error the commit fails too.
    if (!page || page->empty()) return read_from(0);
    for (const TableEntry& entry : *page) {
      scanned_.push_back(
          {static_cast<unsigned>(entry.key.back() - '0'), std::stoll(std::string(entry.value))});
    }
    read_range();
  }));
}

/// Each key that the scan passed without giving it counts as read, and absent.
void SimulatedCaller::note_range(const RangePlan& range, TransactionEvent& event) const {
  std::size_t found = 0;
  for (unsigned step = 0; step < range.end - range.first && found < range.options.limit; ++step) {
    const unsigned key = range.options.reverse ? range.end - 1 - step : range.first + step;
    const bool given = found < scanned_.size() && scanned_[found].key == key;
    event.reads.push_back(given ? scanned_[found++] : Access{key, 0});
  }
  EXPECT_EQ(found, scanned_.size()) << "a scan gave a key twice, or out of order";
}

void SimulatedCaller::read_from(std::size_t first) {
  if (first == operations_.size()) return commit();
  const std::size_t count = plan_.one_by_one ? 1 : operations_.size();
  runner_.start_batch(engine_, std::span(operations_).subspan(first, count),
                      [this, next = first + count] { read_from(next); });
}

void SimulatedCaller::commit() {
  TransactionEvent event{.begin = began_};
  std::vector<unsigned> puts = plan_.puts;
  std::vector<unsigned> erasures = plan_.erasures;
  std::size_t after_token = 0;
  for (std::size_t at = 0; at < operations_.size(); ++at) {
    event.reads.push_back({plan_.reads[at], state_found(operations_[at])});
    if (!plan_.passes_token || !operations_[at].result) continue;
    erasures.push_back(plan_.reads[at]);
    after_token = (at + 1) % operations_.size();
  }
  if (plan_.range) note_range(*plan_.range, event);
  if (plan_.passes_token) puts.push_back(plan_.reads[after_token]);
  for (const unsigned key : erasures) {
    runner_.erase(name_of(key), placed({}, key).table);
    event.writes.push_back({key, 0});
  }
  for (const unsigned key : puts) {
    const std::string name = name_of(key);
    const std::string value = draw_value(key, event);
    runner_.put(placed(Operation::put(name, value), key));
  }
  // Until the answer comes, it stands as one whose outcome is unknown.
  history_.events.push_back(event);
  runner_.start_commit(engine_, [this, position = history_.events.size() - 1](Result<void> result) {
    end(position, result ? std::nullopt : std::optional(result.error()));
    if (!result && result.error().code() == Errc::kAborted) attempt();
  });
}

}  // namespace nessie::test
