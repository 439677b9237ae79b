// The same random commands go to Nessie and to Redis, and the replies must agree byte for byte.

#include <random>

#include "resp/nessie_rig.h"
#include "transport/tcp/port.h"

namespace rocket::test {
namespace {

/// Commands on a few keys, with words from around every boundary, and some mistakes.
class CommandMaker {
 public:
  explicit CommandMaker(std::uint64_t seed) : random_(seed) {}

  Arguments next() { return make(pick(kShapes)); }

  /// A transaction, perhaps with watches before it and mistakes in it.
  std::vector<Arguments> next_transaction() {
    std::vector<Arguments> commands;
    // The watched keys are present, since a write near an absent one in the index may count for it.
    if (one_in(2)) commands = {{"MSET", "a", "1", "b", "v"}, {"WATCH", "a", "b"}};
    for (auto count = random_() % 3; count > 0; --count) {
      commands.push_back(make(pick(kShapesWhileWatching)));
    }
    commands.push_back({"MULTI"});
    for (auto count = random_() % 7; count > 0; --count) {
      commands.push_back(one_in(12) ? make(pick({"WATCH key", "UNWATCH", "MULTI"})) : next());
    }
    if (one_in(10)) commands.push_back(make(pick({"DISCARD", "EXEC extra"})));
    commands.push_back({"EXEC"});
    return commands;
  }

 private:
  Arguments make(std::string_view shape) {
    Arguments words;
    while (!shape.empty()) {
      const std::string_view part = shape.substr(0, shape.find(' '));
      shape.remove_prefix(std::min(shape.size(), part.size() + 1));
      add(words, part);
    }
    if (one_in(40) && words.size() > 1) words.pop_back();
    if (one_in(40)) words.emplace_back("extra");
    if (one_in(4)) std::ranges::transform(words[0], words[0].begin(), ::tolower);
    return words;
  }

  // Words in lower case stand for choices.
  static constexpr const char* kShapesWhileWatching[] = {
      "GET key",     "SET key value",  "SETNX key value", "GETDEL key", "INCR key", "PERSIST key",
      "DEL key key", "RENAME key key", "UNWATCH",         "DISCARD",    "EXEC"};
  static constexpr const char* kShapes[] = {"GET key",
                                            "GET key",
                                            "SET key value",
                                            "SET key number",
                                            "SET key value options",
                                            "SET key number options",
                                            "SETNX key value",
                                            "SETEX key lifetime value",
                                            "PSETEX key lifetime value",
                                            "GETSET key value",
                                            "GETDEL key",
                                            "GETEX key options",
                                            "MGET key key key",
                                            "MSET key value key number",
                                            "MSET key value",
                                            "MSETNX key value key number",
                                            "MGET key",
                                            "RENAME key key",
                                            "RENAMENX key key",
                                            "COPY key key copying",
                                            "DEL key key",
                                            "UNLINK key",
                                            "EXISTS key key key",
                                            "TYPE key",
                                            "STRLEN key",
                                            "APPEND key value",
                                            "GETRANGE key offset offset",
                                            "SETRANGE key offset value",
                                            "INCR key",
                                            "DECR key",
                                            "INCRBY key number",
                                            "DECRBY key number",
                                            "INCRBYFLOAT key number",
                                            "EXPIRE key span conditions",
                                            "PEXPIRE key span conditions",
                                            "EXPIREAT key date conditions",
                                            "PEXPIREAT key date conditions",
                                            "PERSIST key",
                                            "TTL key",
                                            "PTTL key",
                                            "EXPIRETIME key",
                                            "PEXPIRETIME key",
                                            "KEYS pattern",
                                            "DBSIZE",
                                            "flush",
                                            "ECHO value",
                                            "PING",
                                            "SCAN 0 MATCH pattern COUNT 1000000",
                                            "SCAN 0 COUNT 1000000 TYPE type",
                                            "SCAN X",
                                            "SCAN 0 COUNT 0",
                                            "SELECT 0",
                                            "NOSUCH key"};

  bool one_in(unsigned count) { return random_() % count == 0; }

  template <std::size_t kCount>
  const char* pick(const char* const (&choices)[kCount]) {
    return choices[random_() % kCount];
  }

  // No key expires during the test, and a time from now is later than all before it or else far
  // from them, so that GT and LT do not depend on the clock.
  std::string future() { return std::to_string(lifetime_ += 1'000'003); }

  std::string choose(std::string_view kind) {
    constexpr const char* kMax = "9223372036854775807";
    constexpr const char* kLeast = "-9223372036854775808";
    if (kind == "key") return pick({"a", "b", "ab", "k:1", "k:22", "[x]", "q\"\r\n'", "\xff\x01"});
    if (kind == "value" && one_in(20)) return random_bytes(random_() % 40'000, random_());
    if (kind == "value") return pick({"", "v", "hello world", "7", "\r\n", "0"});
    if (kind == "number") {
      return pick({"0",      "1",      "-1",   "42",   "-17",
                   "1000",   "007",    "+1",   " 1",   "1 ",
                   "-0",     "",       "x",    "0.1",  "-2.5",
                   "3e3",    "1e-20",  "0x10", "inf",  "nan",
                   "1e4932", "1e9999", kMax,   kLeast, "9223372036854775808"});
    }
    if (kind == "offset") {
      return pick({"0", "1", "2", "5", "-1", "-2", "-7", "100", "-100", "x", "536870912", kLeast});
    }
    if (kind == "lifetime") return one_in(4) ? pick({"0", "-5", "x", "1.5", kLeast}) : future();
    if (kind == "span") return one_in(20) ? kMax : choose("lifetime");
    if (kind == "date") {
      return pick(
          {"4000000000000", "4000000000499", "4000000000500", "5000000000000", "1", "-1", "x"});
    }
    if (kind == "pattern") {
      return pick({"*", "a*", "?", "k:*", "*b", "[ab]", "[^a]*", "k:[0-9]", "k:[9-0]?", "\\[x\\]",
                   "[[]*", "*[", "[a-", "*\r\n*", "?*?", "a\\", "[]a]", "[\\]x[]*"});
    }
    if (kind == "type") return pick({"string", "STRING", "hash"});
    if (kind == "flush") return one_in(8) ? pick({"FLUSHALL", "FLUSHDB"}) : "DBSIZE";
    return std::string(kind);
  }

  void add(Arguments& words, std::string_view kind) {
    if (kind == "copying") {
      if (one_in(2)) words.emplace_back("replace");
      if (one_in(4)) words.insert(words.end(), {"DB", pick({"0", "0", "99", "x"})});
      return;
    }
    if (kind != "options" && kind != "conditions") return words.push_back(choose(kind));
    for (auto count = random_() % 3; count > 0; --count) {
      const std::string option =
          kind == "conditions"
              ? pick({"NX", "xx", "GT", "lt", "GT", "LT", "soon"})
              : pick({"NX", "xx", "GET", "KEEPTTL", "persist", "EX", "px", "EXAT", "PXAT"});
      words.push_back(option);
      if (option == "EX" || option == "px") words.push_back(choose("span"));
      if (option.ends_with("AT")) words.emplace_back(pick({"4000000000000", "4000000000500", "0"}));
    }
  }

  std::mt19937_64 random_;
  std::int64_t lifetime_ = 10'000'000;
};

/// The keys of a reply to KEYS or SCAN come in any order.
std::string with_lines_sorted(const std::string& reply) {
  Arguments lines;
  for (std::size_t at = 0; at < reply.size(); at += lines.back().size()) {
    lines.push_back(reply.substr(at, reply.find('\n', at) + 1 - at));
  }
  std::ranges::sort(lines);
  std::string sorted;
  for (const std::string& line : lines) sorted += line;
  return sorted;
}

bool agree(std::string name, const std::string& ours, const std::string& theirs) {
  if (ours == theirs) return true;
  std::ranges::transform(name, name.begin(), ::toupper);
  if (name == "KEYS" || name == "SCAN") return with_lines_sorted(ours) == with_lines_sorted(theirs);
  // The two run a command at different moments. Dates, which are in 2096 or later, must be exact.
  if (!ours.starts_with(':') || !theirs.starts_with(':')) return false;
  const std::int64_t unit = name.starts_with('P') ? 1 : 1000;
  const std::int64_t one = std::stoll(ours.substr(1));
  const std::int64_t other = std::stoll(theirs.substr(1));
  const bool from_clock =
      name.ends_with("TTL") || (name.ends_with("EXPIRETIME") && other < 4'000'000'000'000 / unit);
  return from_clock && one > 0 && other > 0 && std::abs(one - other) <= 60'000 / unit;
}

/// The first `count` values in `text`, which it takes off. A bulk string is not looked into.
std::string take_values(std::string_view& text, std::int64_t count) {
  std::size_t end = 0;
  for (; count > 0 && end < text.size(); --count) {
    const std::int64_t number = std::strtoll(text.data() + end + 1, nullptr, 10);
    const char type = text[end];
    end = text.find("\r\n", end) + 2;
    if (type == '$' && number >= 0) end += number + 2;
    if (type == '*' && number > 0) count += number;
  }
  const std::string values(text.substr(0, end));
  text.remove_prefix(values.size());
  return values;
}

/// The same for an EXEC of the commands that have these names.
bool agree_on_each(const Arguments& names, std::string_view ours, std::string_view theirs) {
  const std::string header = fmt::format("*{}\r\n", names.size());
  if (!ours.starts_with(header) || !theirs.starts_with(header)) return ours == theirs;
  ours.remove_prefix(header.size());
  theirs.remove_prefix(header.size());
  return std::ranges::all_of(names, [&](const std::string& name) {
    return agree(name, take_values(ours, 1), take_values(theirs, 1));
  });
}

void compare(RawClient& ours, RawClient& theirs, std::uint64_t seed) {
  CommandMaker maker(seed);
  for (std::size_t round = 0; round < 500; ++round) {
    std::vector<Arguments> pipeline(1 + round / 2 % 20);
    for (Arguments& words : pipeline) words = maker.next();
    if (round % 2 == 1) pipeline = maker.next_transaction();
    std::string encoded;
    for (const Arguments& words : pipeline) encoded += encode_command(words);
    ours.write(encoded);
    theirs.write(encoded);
    Arguments queued;
    for (const Arguments& words : pipeline) {
      const std::string our_reply = ours.read();
      const std::string their_reply = theirs.read();
      if (their_reply == "+QUEUED\r\n") queued.push_back(words[0]);
      ASSERT_TRUE(words[0] == "EXEC" ? agree_on_each(queued, our_reply, their_reply)
                                     : agree(words[0], our_reply, their_reply))
          << "seed " << seed << ", round " << round << ": "
          << testing::PrintToString(words).substr(0, 300) << " in "
          << testing::PrintToString(pipeline).substr(0, 1000)
          << "\nNessie: " << our_reply.substr(0, 300) << "\nRedis: " << their_reply.substr(0, 300);
    }
  }
}

TEST(RespDifferential, NessieAndRedisGiveTheSameReplies) {
  RESP_NEEDS("redis-server");
  const TempDir folder;
  const std::string port =
      std::to_string(must(rocketnet::internal::open_port("127.0.0.1:0", {})).endpoint.port);
  Process redis({"redis-server", "--bind", "127.0.0.1", "--port", port, "--save", "", "--dir",
                 folder.path()});
  redis.await_line("Ready to accept connections");
  const std::string store = fresh_address("shm");
  const NessieServer direct({"serve", "--listen", store, "--keys", "1000"});
  const NessieServer overlapping({"gateway", store, "--mode", "server", "--resp-overlap"});

  const char* const first_seed = std::getenv("ROCKET_TEST_SEED");
  std::uint64_t seed = first_seed != nullptr ? std::stoull(first_seed) : 1;
  for (const NessieServer* const server : {&direct, &overlapping}) {
    for (const char* const protocol : {"2", "3"}) {
      RawClient ours(server->address);
      RawClient theirs("127.0.0.1:" + port);
      for (RawClient* const client : {&ours, &theirs}) {
        client->call({"HELLO", protocol});
        ASSERT_EQ(client->call({"FLUSHALL"}), "+OK\r\n");
      }
      ASSERT_NO_FATAL_FAILURE(compare(ours, theirs, seed++));
    }
  }
}

}  // namespace
}  // namespace rocket::test
