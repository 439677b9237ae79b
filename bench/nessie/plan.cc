#include "nessie/plan.h"

#include <charconv>

#include "base/parsers.h"

namespace rocket::bench {
namespace {

using namespace rocketnet;

Result<double> parse_skew(std::string_view text) {
  double skew = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), skew);
  if (error == std::errc() && end == text.end() && skew >= 0 && skew <= 10) return skew;
  return fail(Errc::kInvalidArgument, "give a number from 0 to 10, such as 0.99");
}

}  // namespace

Settings Plan::settings() {
  Settings all{
      {"keys", "N", "How many keys there are (default 100000)", count_into(keys, 1, UINT32_MAX)},
      {"key-size", "BYTES", "Of each key (default 16)",
       count_into(key_bytes, sizeof(KeyText), 250)},
      {"size", "SIZE", "Of each value (default 256)", into(value_bytes, parse_size)},
      {"gets", "PERCENT", "The rest are puts (default 90)", count_into(get_percent, 0, 100)},
      {"zipf", "SKEW", "Such as 0.99 (default 0: uniform)", into(skew, parse_skew)},
      {"batch", "N", "Operations sent together (default 1)", count_into(batch, 1, 4096)},
      {"threads", "N", "Threads that share the client (default 1)", count_into(threads, 1, 256)},
      {"rate", "N", "Operations a second, at random times (default: at full speed)",
       count_into(rate)},
      {"replicas", "N", "With Redis, WAIT for so many after each batch", count_into(replicas)},
      {"load", "", "First write every key, or this host's share", into(load, parse_switch)},
      {"heap", "", "Put values from the heap, not from a region", into(heap, parse_switch)},
      {"hosts", "N", "Start together with this many copies in all", count_into(hosts, 1)},
      {"host", "N", "Which of --hosts this is, from 0", count_into(host)},
      {"table", "NAME", "Use an ordered table, with keys of 8 to 64 bytes and values of 8 to 256",
       into(table, parse_text)},
      {"scans", "PERCENT", "In a table; --gets divides the rest (default 0)",
       count_into(scan_percent, 0, 100)},
      {"scan-length", "N", "The entries that a scan reads (default 100)",
       count_into(scan_length, 1, 1'000'000)},
      {"workload", "e", "YCSB's: 95% scans of 1 to 100 from Zipf starts, and 5% inserts",
       [this](std::string_view name) { return choose_workload(name); }},
      {"shuffle", "", "Load a table in random order, and not sorted", into(shuffle, parse_switch)},
      {"spike", "N", "More threads, which use a table for the middle third of the time",
       count_into(spike_threads, 0, 256)}};
  add_settings(all, timing);
  add_settings(all, options);
  return all;
}

Result<void> Plan::choose_workload(std::string_view name) {
  if (internal::folded(name) != "e") {
    return fail(Errc::kInvalidArgument, "only e has a name; give --gets and --zipf for the others");
  }
  ycsb_e = true;
  scan_percent = 95;
  get_percent = 0;
  skew = 0.99;
  return {};
}

Result<void> Plan::check() const {
  if (value_bytes < 8 || value_bytes > kGiB / batch || host >= hosts) {
    return fail(
        Errc::kInvalidArgument,
        "give a --size of 8 or more, a --batch of at most 1 GiB, and a --host below --hosts");
  }
  if (ordered() && (batch > 1 || hosts > 1 || replicas > 0)) {
    return fail(Errc::kInvalidArgument, "a table takes no --batch, --hosts or --replicas");
  }
  if (!ordered() && (scan_percent > 0 || shuffle || spike_threads > 0)) {
    return fail(Errc::kInvalidArgument, "--scans, --shuffle and --spike need --table");
  }
  return {};
}

}  // namespace rocket::bench
