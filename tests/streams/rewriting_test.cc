// Random playlists go through an ingest node and an edge. A reader that shares no code with them
// must find the same meaning in what comes out.

#include <cmath>
#include <random>
#include <set>
#include <sstream>

#include "streams/hls_fixture.h"

namespace rocket::test {
namespace {

/// What a player does with one segment. Files are given by their bytes.
struct Meaning {
  std::string bytes{};
  std::string init{};
  std::map<std::string, std::string>
      init_keys{};  ///< By KEYFORMAT: the method, the key and the IV.
  std::map<std::string, std::string> keys{};
  std::string tags{};
  std::optional<long> millisecond_of_day{};
  bool follows_break = false;

  [[nodiscard]] std::string text() const {
    return testing::PrintToString(
        std::tuple(bytes, init, init_keys, keys, tags, millisecond_of_day));
  }
};

/// RFC 8216, section 4.3, in the plainest way.
class ReferenceReader {
 public:
  using Fetch = std::function<std::string(const std::string& uri)>;

  static std::vector<Meaning> read(const std::string& playlist, const Fetch& fetch) {
    ReferenceReader reader(fetch);
    std::istringstream lines(playlist);
    for (std::string line; std::getline(lines, line);) {
      if (line.ends_with('\r')) line.pop_back();
      if (line.starts_with("#EXT"))
        reader.read_tag(line.substr(0, line.find(':')), line.substr(line.find(':') + 1));
      if (!line.empty() && !line.starts_with('#')) reader.read_uri(line);
    }
    return reader.meanings_;
  }

 private:
  explicit ReferenceReader(Fetch fetch) : fetch_(std::move(fetch)) {}

  static std::map<std::string, std::string> attributes(const std::string& list) {
    std::map<std::string, std::string> all;
    std::istringstream rest(list);
    for (std::string name, ignored; std::getline(rest, name, '=');) {
      const bool is_quoted = rest.peek() == '"';
      if (is_quoted) std::getline(rest.ignore(), all[name], '"');
      std::getline(rest, is_quoted ? ignored : all[name], ',');
    }
    return all;
  }

  std::string part_of(const std::string& uri, const std::string& range, std::size_t offset) {
    if (range.empty()) return fetch_(uri);
    if (contains(range, "@")) offset = std::stoul(range.substr(range.find('@') + 1));
    range_end_ = offset + std::stoul(range);
    return fetch_(uri).substr(offset, std::stoul(range));
  }

  [[nodiscard]] std::map<std::string, std::string> keys_in_force(
      const std::string& implied_iv) const {
    std::map<std::string, std::string> keys;
    for (auto [format, key] : keys_) {
      if (format == "identity") key.try_emplace("IV", implied_iv);
      keys[format] = key["METHOD"] + " " + fetch_(key["URI"]) + " " + key["IV"];
    }
    return keys;
  }

  void read_tag(const std::string& name, const std::string& value) {
    if (name == "#EXT-X-MEDIA-SEQUENCE") number_ = std::stoull(value);
    if (name == "#EXT-X-BYTERANGE") range_ = value;
    if (name == "#EXT-X-DISCONTINUITY") next_.follows_break = true;
    if (name == "#EXTINF") milliseconds_ = std::lround(1000 * std::stod(value));
    if (name == "#EXTINF" || name == "#EXT-X-CUE-OUT") next_.tags += name + value;
    if (name == "#EXT-X-PROGRAM-DATE-TIME") {
      const long zone = contains(value, "+") ? std::stol(value.substr(value.find('+') + 1, 2)) : 0;
      const long minutes = 60 * (std::stol(value.substr(11)) - zone) + std::stol(value.substr(14));
      next_.millisecond_of_day = 60'000 * minutes + std::lround(1000 * std::stod(value.substr(17)));
    }
    if (name == "#EXT-X-KEY") {
      auto key = attributes(value);
      keys_[key.try_emplace("KEYFORMAT", "identity").first->second] = key;
      if (key["METHOD"] == "NONE") keys_.clear();
    }
    if (name == "#EXT-X-MAP") {
      const std::size_t segments_end = range_end_;
      next_.init = part_of(attributes(value)["URI"], attributes(value)["BYTERANGE"], 0);
      next_.init_keys = keys_in_force("");
      range_end_ = segments_end;
    }
  }

  void read_uri(const std::string& uri) {
    next_.bytes = part_of(uri, std::exchange(range_, ""), range_end_);
    next_.keys = keys_in_force(fmt::format("0x{:032x}", number_++));
    if (!next_.millisecond_of_day && !next_.follows_break) next_.millisecond_of_day = clock_;
    clock_ = next_.millisecond_of_day;
    if (clock_) *clock_ += milliseconds_;
    meanings_.push_back(next_);
    next_ = {.init = next_.init, .init_keys = next_.init_keys};
  }

  const Fetch fetch_;
  std::vector<Meaning> meanings_;
  Meaning next_;
  std::map<std::string, std::map<std::string, std::string>> keys_;
  std::string range_;
  std::size_t range_end_ = 0;
  std::uint64_t number_ = 0;
  long milliseconds_ = 0;
  std::optional<long> clock_;
};

/// A run of an encoder that uses every tag in any order, and spells its URIs in every way.
class RandomRun {
 public:
  static constexpr std::size_t kEntries = 7;

  RandomRun(unsigned seed, std::string stream)
      : random_(seed), stream_(std::move(stream)), seed_(seed) {
    for (std::size_t i = 0; i < kEntries; ++i) add_entry(i);
  }

  /// Its playlist with the entries from `first` to `last`. The tags that stay in force are
  /// repeated.
  [[nodiscard]] std::string playlist(std::size_t first, std::size_t last) const {
    std::string text =
        fmt::format("#EXTM3U\n{}#EXT-X-MEDIA-SEQUENCE:{}\n", kPatient, sequence_ + first);
    for (std::size_t i = 0; i <= last; ++i) {
      for (const std::string& line : entries_[i]) {
        if (i >= first || line.starts_with("#EXT-X-KEY") || line.starts_with("#EXT-X-MAP")) {
          text += line + (seed_ % 3 == 0 ? "\r\n" : "\n");
        }
      }
    }
    return text;
  }
  /// Whether an entry can be a playlist's first, which one whose range has no offset cannot.
  [[nodiscard]] bool may_start_at(std::size_t entry) const { return !continues_.contains(entry); }
  [[nodiscard]] std::string fetch(const std::string& uri) const {
    return file_of_uri_.contains(uri) ? files.at(file_of_uri_.at(uri)) : uri;
  }

  std::map<std::string, std::string> files;

 private:
  std::size_t below(std::size_t bound) { return random_() % bound; }

  std::string uri_of(const std::string& name) {
    const std::string file = "v/" + name;
    files[file] = fmt::format("{} of run {}: abcdefghijklmnopqrstuvwxyzABCDEFGHIJ", name, seed_);
    const Lines spellings{name,
                          "./" + name,
                          "../" + file,
                          name + "?v=1",
                          stream_ + file,
                          "http://any:hush@test" + stream_ + file,
                          "/base/url/" + name};
    const std::string& uri = spellings[below(spellings.size())];
    file_of_uri_[uri] = file;
    return uri;
  }

  std::string lasting_tag() {
    const std::string iv = below(2) == 0 ? "" : fmt::format(",IV=0x{:032x}", below(100));
    switch (below(6)) {
      case 0:
        return "#EXT-X-KEY:METHOD=NONE";
      case 1:
        return fmt::format(
            R"(#EXT-X-KEY:METHOD=SAMPLE-AES,KEYFORMAT="drm,URI=x{}",URI="skd://{}"{})", below(2),
            below(9), iv);
      case 2:
        return fmt::format("#EXT-X-MAP:URI=\"{}\"", uri_of(fmt::format("init{}.mp4", below(3))));
      case 3:
        return fmt::format(R"(#EXT-X-MAP:BYTERANGE="9@{}",URI="{}")", below(9), uri_of("all.mp4"));
      default:
        return fmt::format("#EXT-X-KEY:URI=\"{}\",METHOD=AES-128{}",
                           uri_of(fmt::format("keys/k{}", below(3))), iv);
    }
  }

  void add_entry(std::size_t index) {
    Lines lines{fmt::format("#EXTINF:{}.{:03},title {}", below(3), below(1000), index)};
    for (std::size_t count = below(4); count > 0; --count) lines.push_back(lasting_tag());
    if (below(6) == 0) lines.emplace_back("#EXT-X-DISCONTINUITY");
    if (below(6) == 0) lines.emplace_back("#EXT-X-CUE-OUT:30");
    if (below(6) == 0) lines.emplace_back(below(2) == 0 ? "# a comment" : "");
    if (below(4) == 0) {
      lines.push_back(fmt::format("#EXT-X-PROGRAM-DATE-TIME:2020-02-29T1{}:00:5{}.{:03}{}",
                                  below(9), below(9), below(1000),
                                  Lines{"Z", "+02:00", "+0100"}[below(3)]));
    }
    std::string uri = uri_of(fmt::format("{}s{}.ts", below(3) == 0 ? "sub/" : "", index));
    if (!ranged_uri_.empty() && below(2) == 0) {
      uri = ranged_uri_;
      lines.emplace_back("#EXT-X-BYTERANGE:5");
      continues_.insert(index);
    } else {
      ranged_uri_ = below(3) == 0 ? uri : "";
      if (!ranged_uri_.empty()) lines.push_back(fmt::format("#EXT-X-BYTERANGE:9@{}", below(9)));
    }
    std::ranges::shuffle(lines, random_);
    lines.push_back(uri);
    entries_.push_back(lines);
  }

  std::mt19937 random_;
  const std::string stream_;
  const unsigned seed_;
  const std::uint64_t sequence_ = 1 + below(3);
  std::vector<Lines> entries_;
  std::map<std::string, std::string> file_of_uri_;
  std::set<std::size_t> continues_;
  std::string ranged_uri_;
};

class Rewriting : public Hls {
 protected:
  /// Uploads a run through a moving window, and checks each playlist that a viewer gets against all
  /// that has been uploaded to the stream, which is in `expected`.
  void play(unsigned seed, const std::string& stream, std::vector<Meaning>& expected) {
    const RandomRun run(seed, stream);
    const auto from_encoder = [&](const std::string& uri) { return run.fetch(uri); };
    std::map<std::string, std::string> cache;
    const auto from_edge = [&](const std::string& uri) {
      if (uri.starts_with("skd:")) return uri;
      if (!cache.contains(uri))
        cache[uri] = request(edge->urls()[0], "GET", stream + "v/" + uri).body;
      return cache[uri];
    };
    for (const auto& [file, bytes] : run.files) ASSERT_EQ(upload(stream + file, bytes).status, 201);
    std::size_t first = 0;
    for (std::size_t last = 0; last < RandomRun::kEntries; ++last) {
      if (last > 2 && run.may_start_at(last - 2)) first = last - 2;
      const std::string sent = run.playlist(first, last);
      const Response taken = upload(stream + "v/index.m3u8", sent);
      ASSERT_EQ(taken.status, 201) << taken.body << sent;
      expected.push_back(ReferenceReader::read(sent, from_encoder).back());
      expected.back().follows_break |= last == 0 && expected.size() > 1;

      std::string served;
      ASSERT_TRUE(eventually([&] {
        served = request(edge->urls()[0], "GET", stream + "v/index.m3u8").body;
        if (uris_in(served).empty()) return false;
        if (expected.size() == 1) first_number_ = sequence_of(served);
        return sequence_of(served) + uris_in(served).size() == first_number_ + expected.size();
      })) << sent
          << served;
      std::size_t index = sequence_of(served) - first_number_;
      for (Meaning& meaning : ReferenceReader::read(served, from_edge)) {
        // A date may be counted on from one that the encoder has since dropped.
        if (!expected.at(index).millisecond_of_day) meaning.millisecond_of_day.reset();
        ASSERT_EQ(meaning.text(), expected.at(index).text()) << sent << served;
        ASSERT_EQ(meaning.follows_break, expected.at(index++).follows_break) << sent << served;
      }
    }
  }

 private:
  std::uint64_t first_number_ = 0;
};

TEST_F(Rewriting, WhateverIsAcceptedPlaysWithTheSameMeaningAcrossRestartsAndFailovers) {
  start();
  Server backup = std::move(ingest);
  options.node.listen = {fresh_address("shm")};
  ingest = must(rs::start_ingest(options));
  edge = follow({ingest->addresses()[0], backup->addresses()[0]});
  const unsigned base = 100 * static_cast<unsigned>(GTEST_FLAG_GET(random_seed));
  for (unsigned seed = base; seed < base + 45; seed += 3) {
    SCOPED_TRACE(seed);
    const std::string stream = fmt::format("/c{}/", seed);
    std::vector<Meaning> expected;
    ASSERT_NO_FATAL_FAILURE(play(seed, stream, expected));
    ASSERT_NO_FATAL_FAILURE(play(seed + 1, stream, expected));
    ASSERT_EQ(request(ingest->urls()[0], "DELETE", stream).status, 204);
    ASSERT_TRUE(eventually([&] { return listing() == "[]\n"; }));
    std::swap(ingest, backup);
    ASSERT_NO_FATAL_FAILURE(play(seed + 2, stream, expected));
    ASSERT_EQ(request(ingest->urls()[0], "DELETE", stream).status, 204);
  }
}

}  // namespace
}  // namespace rocket::test
