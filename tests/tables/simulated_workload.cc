#include "tables/simulated_workload.h"

#include <stdexcept>

#include "client/discovery.h"
#include "client/table_runner.h"

namespace nessie::test {

void TableTally::add(const SimulatedNode& node) {
  const NodeStatistics statistics = node.server->status().statistics.value_or(NodeStatistics());
  splits += statistics.meganode_splits;
  merges += statistics.meganode_merges;
  moved_keys += statistics.moved_keys;
}

TableHistory::TableHistory(std::uint64_t its_seed, TableTally& its_tally)
    : seed(its_seed), tally(its_tally) {
  rocket::sim::Random random(seed);
  const auto pick = [&](auto... choices) {
    return std::array{choices...}.at(random.below(sizeof...(choices)));
  };
  // The first key is empty, and each odd one extends the one before it by the least byte.
  const std::string shared(pick(0U, 0U, 30U), 'k');
  keys.resize(pick(24U, 40U, 60U));
  for (std::size_t i = 1; i < keys.size(); ++i) {
    keys[i] = i % 2 == 1 ? keys[i - 1] + '\0' : shared + static_cast<char>(4 * i) + "\xff";
  }
  lengths = pick(Lengths{0, 8, 20}, Lengths{0, 8, 20}, Lengths{0, 40, 300});
  node_bytes_ = pick(256U, 256U, 384U);
  meganode_bytes_ = pick(512U, 1024U, 2048U);
}

void TableHistory::adjust(NodeOptions& options, internal::TestHooks& hooks) const {
  const unsigned shards = hooks.shards_per_node.value_or(1);
  options.memory_bytes = 4 * kMiB * shards;
  options.keys = std::uint64_t{256} * shards;
  options.meganode_bytes = meganode_bytes_;
  hooks.tree_node_bytes = node_bytes_;
}

testing::AssertionResult TableHistory::judge() {
  for (const Event& event : events) {
    ++(event.answer == Answer::kUnknown ? tally.unanswered : tally.answered);
  }
  if (!problem.empty()) return testing::AssertionFailure() << problem;
  return linearizable(events);
}

TableWorkload::TableWorkload(BackgroundClient& client, const std::string& addresses,
                             ClientOptions options, internal::InjectedFault fault,
                             TableHistory& history, Duration max_pause)
    : client_(client),
      history_(history),
      max_pause_(max_pause),
      random_(client.worker.random_seed()),
      player_(history.seed, history.players++, static_cast<unsigned>(history.keys.size()),
              history.lengths),
      pause_(client.worker, [this] { start_next(); }) {
  options.worker = client.process.worker_options();
  auto cache = random_.below(4) != 0 ? std::make_shared<internal::Cache>(kMiB) : nullptr;
  driver_ = std::make_unique<internal::SessionDriver>(std::make_unique<internal::Engine>(
      client.worker, must(internal::discover(addresses, options)), options, std::move(cache),
      internal::TestHooks{.fault = fault}));
  pause_.start({});
}

TableWorkload::~TableWorkload() { driver_->engine().abort(); }

void TableWorkload::hurry() {
  if (pause_.running()) pause_.start({});
}

void TableWorkload::finish() {
  finished_ = true;
  pause_.cancel();
  if (client_.timeline.run_until([this] { return driver_->engine().open() == 0; }, 1min)) return;
  throw std::runtime_error("a call on the table outlived its timeout");
}

void TableWorkload::scan_all() {
  for (const bool reverse : {false, true}) {
    scanned_ = false;
    for (int attempt = 0; attempt < 20 && !scanned_; ++attempt) {
      start_call(Call::kScan, 0, static_cast<unsigned>(history_.keys.size()), reverse);
      finish();
    }
    if (!scanned_ && history_.problem.empty()) history_.problem = "the table cannot be scanned";
  }
}

void TableWorkload::go_on() {
  if (!finished_) pause_.start(random_.below(12) == 0 ? random_.up_to(max_pause_) : Duration());
}

void TableWorkload::start_next() {
  const auto keys = static_cast<unsigned>(history_.keys.size());
  const std::uint64_t kind = random_.below(16);
  if (kind < 6) return start_wave_step();
  if (kind < 9) {
    const auto first = static_cast<unsigned>(random_.below(2) == 0 ? 0 : random_.below(keys));
    const auto end = static_cast<unsigned>(
        random_.below(2) == 0 ? keys : first + 1 + random_.below(keys - first));
    return start_call(Call::kScan, first, end, random_.below(2) == 0);
  }
  player_.choose(move_);
  // Random puts alone would keep every meganode half full.
  if (!history_.wave.fills && move_.event.action != Action::kIncrement && kind < 14) {
    player_.choose(move_, move_.event.key, Action::kGet);
  }
  start_operation();
}

// Key 0 is the counter, and has no part in it.
void TableWorkload::start_wave_step() {
  TableHistory::Wave& wave = history_.wave;
  const auto keys = static_cast<unsigned>(history_.keys.size());
  if (wave.done == keys - 1) wave = {.fills = !wave.fills, .rises = random_.below(2) == 0};
  const bool many = random_.below(4) == 0;
  const auto count =
      std::min(many ? 2 + static_cast<unsigned>(random_.below(6)) : 1, keys - 1 - wave.done);
  const unsigned first = wave.rises ? 1 + wave.done : keys - wave.done - count;
  wave.done += count;
  if (many)
    return start_call(wave.fills ? Call::kLoad : Call::kEraseRange, first, first + count, false);
  player_.choose(move_, first, wave.fills ? Action::kPut : Action::kErase);
  start_operation();
}

std::size_t TableWorkload::open_event(Event event) {
  event.begin = ++history_.clock;
  history_.events.push_back(event);
  return history_.events.size() - 1;
}

void TableWorkload::note_failure(const Error& error) {
  const std::array expected{Errc::kNotFound, Errc::kExists, Errc::kTimeout, Errc::kPeerLost};
  if (std::ranges::count(expected, error.code()) == 0 && history_.problem.empty()) {
    history_.problem = "a call failed: " + std::string(error.message());
  }
}

void TableWorkload::start_operation() {
  move_.operation = move_.operation.in_table(TableHistory::kName);
  move_.operation.key = history_.keys[move_.event.key];
  const std::size_t position = open_event(move_.event);
  driver_->engine().refresh_time();
  driver_->engine().start(move_.operation, [this, position](Operation& operation) {
    if (!operation.result) note_failure(operation.result.error());
    move_.event.begin = history_.events[position].begin;
    move_.event.end = ++history_.clock;
    player_.record(move_);
    history_.events[position] = move_.event;
    go_on();
  });
  driver_->note_work();
  client_.process.wake_by({});
}

void TableWorkload::start_call(Call call, unsigned first, unsigned end, bool reverse) {
  call_ = call;
  first_ = first;
  end_ = end;
  reverse_ = reverse;
  driver_->engine().refresh_time();
  driver_->engine().start(*this);
  driver_->note_work();
  client_.process.wake_by({});
}

internal::Task<> TableWorkload::run(internal::Engine& /*engine*/,
                                    internal::OperationRunner& runner) {
  return call_ == Call::kScan ? scan(runner) : write_range(runner);
}

internal::Task<> TableWorkload::scan(internal::OperationRunner& runner) {
  constexpr unsigned kMaxPages = 200;
  const std::int64_t begin = ++history_.clock;
  internal::PageQuery query{.table = TableHistory::kName, .reverse = reverse_};
  query.bounds.from = history_.keys[first_];
  if (end_ < history_.keys.size()) query.bounds.to = history_.keys[end_];
  if (random_.below(2) == 0) query.max_entries = 1 + random_.below(12);
  std::vector<std::pair<std::string, std::string>> found;
  internal::TablePage page;
  std::string boundary;
  unsigned pages = 0;
  do {
    const Result<void> read =
        co_await runner.tables().read_page(query, page, driver_->engine().context().deadline());
    if (!read) co_return note_failure(read.error());
    for (const TableEntry& entry : page.entries) found.emplace_back(entry.key, entry.value);
    boundary = page.boundary;
    if (reverse_) query.bounds.to = boundary;
    if (!reverse_) query.bounds.from = boundary;
  } while (page.more && ++pages < kMaxPages);
  if (page.more && history_.problem.empty()) history_.problem = "a scan did not end";
  if (reverse_) std::ranges::reverse(found);
  record_scan(found, begin);
}

void TableWorkload::record_scan(const std::vector<std::pair<std::string, std::string>>& found,
                                std::int64_t begin) {
  const std::int64_t end = ++history_.clock;
  Player reader = player_;  // A scan gives it no versions to replace.
  auto next = found.begin();
  Move get;
  for (unsigned key = first_; key < end_; ++key) {
    Player::choose_get(get, key);
    get.operation.result = rocketnet::fail(Errc::kNotFound, "");
    if (next != found.end() && next->first == history_.keys[key]) {
      get.value = (next++)->second;
      get.operation.result = Outcome();
    }
    reader.record(get);
    get.event.begin = begin;
    get.event.end = end;
    history_.events.push_back(get.event);
  }
  if (next != found.end() && history_.problem.empty()) {
    history_.problem = "a scan gave " + rocketnet::quote(next->first) +
                       " twice, out of order or outside its range";
  }
  ++history_.tally.scans;
  scanned_ = true;
}

internal::Task<> TableWorkload::write_range(internal::OperationRunner& runner) {
  const std::size_t first_event = history_.events.size();
  std::string list;
  for (unsigned key = first_; key < end_; ++key) {
    player_.choose(move_, key, Action::kPut);
    if (call_ == Call::kEraseRange) move_.event.value = 0;
    std::ignore = open_event(move_.event);
    const TableEntry entry{history_.keys[key], move_.value};
    const std::size_t at = list.size();
    list.resize(at + internal::listed_bytes(entry));
    internal::put_entry(reinterpret_cast<std::byte*>(&list[at]), entry);
  }
  Result<void> outcome;
  if (call_ == Call::kLoad) {
    outcome = co_await runner.tables().load(TableHistory::kName, list, std::nullopt);
  } else {
    internal::Bounds bounds{.from = history_.keys[first_]};
    if (end_ < history_.keys.size()) bounds.to = history_.keys[end_];
    const Result<std::uint64_t> erased =
        co_await runner.tables().erase_range(TableHistory::kName, bounds);
    if (!erased) outcome = rocketnet::fail(erased.error());
  }
  if (!outcome) co_return note_failure(outcome.error());
  for (Event& event : std::span(history_.events).subspan(first_event, end_ - first_)) {
    event.answer = Answer::kDone;
    event.end = ++history_.clock;
  }
}

}  // namespace nessie::test
