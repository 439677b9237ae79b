// `nessie range` and `nessie table`.

#include <fmt/core.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <future>
#include <system_error>

#include "commands.h"
#include "entry_lines.h"
#include "rocketnet/log.h"

namespace nessie::tool {
namespace {

using rocketnet::fail;
using rocketnet::into;
using rocketnet::must;

constexpr std::size_t kStreamChunkBytes = 64 * rocketnet::kKiB;

struct RangeFlags {
  std::optional<std::string> from;
  std::optional<std::string> to;
  std::optional<std::string> prefix;

  [[nodiscard]] bool any() const { return from || to || prefix; }
  [[nodiscard]] KeyRange keys() const {
    KeyRange range;
    if (from) range.from = *from;
    if (to) range.to = *to;
    if (prefix) range.prefix = *prefix;
    return range;
  }
  [[nodiscard]] rocketnet::Settings settings() {
    return {{"from", "KEY", "The least key", into(from, rocketnet::parse_text)},
            {"to", "KEY", "Only the keys below this one", into(to, rocketnet::parse_text)},
            {"prefix", "TEXT", "Only the keys that start with this",
             into(prefix, rocketnet::parse_text)}};
  }
};

Result<void> require_table(const Table& table) {
  if (must(table.exists())) return {};
  return fail(Errc::kNotFound, "no such table: " + rocketnet::quote(table.name()));
}

struct RangeJob {
  std::optional<std::string> table;
  RangeFlags range;
  RangeOptions options;
  std::string output;
  bool reader_left = false;

  [[nodiscard]] Result<void> run(Client& client) {
    if (!table) return fail(Errc::kInvalidArgument, "name the table with --table NAME");
    const Table source = client.table(*table);
    bool any = false;
    for (const Result<TableEntry>& entry : source.range(range.keys(), options)) {
      if (!entry) return flush().and_then([&] { return Result<void>(fail(entry.error())); });
      if (Result<void> written = write(*entry); !written || reader_left) return written;
      any = true;
    }
    return any ? flush() : require_table(source);
  }

  [[nodiscard]] Result<void> write(const TableEntry& entry) {
    output += escaped_key(entry.key);
    if (!options.keys_only) output += '\t';
    std::string_view rest = entry.value;
    for (; rest.size() > kStreamChunkBytes; rest.remove_prefix(kStreamChunkBytes)) {
      output += escaped(rest.substr(0, kStreamChunkBytes));
      if (Result<void> written = flush(); !written || reader_left) return written;
    }
    output.append(escaped(rest)).push_back('\n');
    return output.size() < kStreamChunkBytes ? Result<void>() : flush();
  }

  [[nodiscard]] Result<void> flush() {
    Result<void> printed = cli::print(output);
    reader_left = !printed && errno == EPIPE;
    output.clear();
    return reader_left ? Result<void>() : printed;
  }
};

/// Standard input as a `Table::Source`.
class InputEntries {
 public:
  Result<bool> next(TableEntry& entry) {
    Result<bool> whole = parser_.parse(unread_);
    while (whole == false && !ended_) {
      const ssize_t got = ::read(STDIN_FILENO, chunk_.data(), chunk_.size());
      if (got < 0 && errno == EINTR) continue;
      if (got < 0) {
        return fail(Errc::kSystem,
                    "cannot read the input: " + std::generic_category().message(errno));
      }
      log_progress();
      unread_ = {chunk_.data(), static_cast<std::size_t>(got)};
      ended_ = got == 0;
      whole = ended_ ? parser_.finish() : parser_.parse(unread_);
    }
    entry = parser_.entry();
    return whole;
  }
  [[nodiscard]] std::uint64_t line() const { return parser_.line(); }

 private:
  void log_progress() {
    if (rocketnet::Clock::now() - logged_at_ < std::chrono::seconds(1)) return;
    logged_at_ = rocketnet::Clock::now();
    rocketnet::log(rocketnet::LogLevel::kInfo, fmt::format("loading: line {}", line()));
  }

  EntryParser parser_;
  std::array<char, kStreamChunkBytes> chunk_{};
  std::string_view unread_;
  bool ended_ = false;
  rocketnet::Clock::time_point logged_at_ = rocketnet::Clock::now();
};

/// Runs `work`, and says every two seconds how many keys the store's tables still have.
template <class Work>
auto with_keys_left(Client& client, Work work) {
  auto outcome = std::async(std::launch::async, work);
  while (outcome.wait_for(std::chrono::seconds(2)) != std::future_status::ready) {
    std::uint64_t keys = 0;
    for (const NodeStatus& node : client.status()) {
      keys += node.statistics ? node.statistics->table_keys : 0;
    }
    rocketnet::log(rocketnet::LogLevel::kInfo,
                   fmt::format("erasing: all tables have {} keys", keys));
  }
  return outcome.get();
}

struct TableJob {
  enum class Action { kList, kDrop, kLoad, kErase };

  Action action = Action::kList;
  std::optional<std::string> name;
  RangeFlags range;
  std::optional<Scheme> scheme;

  static Result<Action> parse_action(std::string_view text) {
    constexpr std::array kNames{"list", "drop", "load", "erase"};
    const auto* const found = std::ranges::find(kNames, rocketnet::internal::folded(text));
    if (found != kNames.end()) return static_cast<Action>(found - kNames.begin());
    return fail(Errc::kInvalidArgument,
                rocketnet::quote(text) +
                    " is not list, drop, load or erase; write as in `nessie table list ADDR`");
  }

  /// A bound that `drop` ignored would cost its user the rest of the table.
  [[nodiscard]] const char* misuse() const {
    if (action == Action::kList && name) return "list takes no NAME";
    if (action != Action::kList && !name) return "name the table after ADDR";
    if (action != Action::kErase && range.any())
      return "only erase takes --from, --to and --prefix";
    if (action == Action::kErase && !range.any()) {
      return "say which keys with --from, --to or --prefix; --from '' is all of them";
    }
    return action != Action::kLoad && scheme ? "only load takes --scheme" : nullptr;
  }

  [[nodiscard]] Result<void> run(Client& client) const {
    if (const char* const why = misuse()) return fail(Errc::kInvalidArgument, why);
    if (action == Action::kList) {
      std::string lines;
      for (const std::string& table : must(client.tables())) lines += escaped(table) + "\n";
      return cli::print(lines);
    }
    const Table table = client.table(name.value_or(""));
    if (action == Action::kLoad) return load(table);
    must(require_table(table));
    if (action == Action::kDrop) {
      return with_keys_left(client, [&] { return client.drop_table(table.name()); });
    }
    const auto erased = with_keys_left(client, [&] { return table.erase_range(range.keys()); });
    return cli::print(fmt::format("{}\n", must(erased)));
  }

  [[nodiscard]] Result<void> load(const Table& table) const {
    if (::isatty(STDIN_FILENO) != 0) {
      return fail(Errc::kInvalidArgument, "give the lines as standard input, as in `< keys.tsv`");
    }
    InputEntries input;
    const Result<std::uint64_t> loaded =
        table.load([&](TableEntry& entry) { return input.next(entry); }, scheme);
    if (loaded) return cli::print(fmt::format("{}\n", *loaded));
    // The input is read well ahead of what is put, so only an error in the input has a line.
    const Errc cause = loaded.error().code();
    const bool in_input = cause == Errc::kInvalidArgument || cause == Errc::kTooLarge;
    return fail(loaded.error().within(in_input ? fmt::format("stopped at line {}", input.line())
                                               : "not all lines were put, so load them again"));
  }
};

}  // namespace

cli::Command range_command() {
  const auto job = std::make_shared<RangeJob>();
  rocketnet::Settings settings{table_setting(job->table)};
  std::ranges::move(job->range.settings(), std::back_inserter(settings));
  settings.insert(settings.end(), {{"limit", "N", "Stop after this many keys",
                                    rocketnet::count_into(job->options.limit)},
                                   {"reverse", "", "Start at the greatest key",
                                    into(job->options.reverse, rocketnet::parse_switch)},
                                   {"keys-only", "", "Leave the values out",
                                    into(job->options.keys_only, rocketnet::parse_switch)}});
  cli::Command command = as_client(
      {.name = "range",
       .summary = "Write a table's keys in order, each on a line with a tab and its value",
       .examples = {"nessie range shm://demo --table events --from 2026-01 --to 2026-02",
                    "nessie range shm://demo --table events --reverse --limit 10"},
       .settings = std::move(settings)},
      [job](Client& client) { return job->run(client); });
  // When its reader leaves, as `head` does, it ends like any filter, but says goodbye first.
  command.run = [job, run = std::move(command.run)]() -> Result<void> {
    (void)std::signal(SIGPIPE, SIG_IGN);
    Result<void> outcome = run();
    if (!job->reader_left) return outcome;
    (void)std::signal(SIGPIPE, SIG_DFL);
    (void)std::raise(SIGPIPE);
    return fail(Errc::kSystem, "cannot write to standard output: its reader has gone");
  };
  return command;
}

cli::Command table_command() {
  const auto job = std::make_shared<TableJob>();
  rocketnet::Settings settings = job->range.settings();
  settings.push_back({"scheme", "SCHEME", "How to protect a table that load makes",
                      into(job->scheme, parse_scheme)});
  cli::Command command = as_client(
      {.name = "table",
       .summary = "List or drop ordered tables, load sorted lines, or erase a range of keys",
       .examples = {"nessie table list shm://demo",
                    "nessie table load shm://demo events < sorted.tsv",
                    "nessie table erase shm://demo events --to 2026",
                    "nessie table drop shm://demo events"},
       .arguments = {{"NAME", "The table, except for list", into(job->name, rocketnet::parse_text),
                      cli::Argument::Count::kOptional}},
       .settings = std::move(settings)},
      [job](Client& client) { return job->run(client); });
  command.arguments.insert(command.arguments.begin(), {"ACTION", "list, drop, load or erase",
                                                       into(job->action, TableJob::parse_action)});
  return command;
}

}  // namespace nessie::tool
