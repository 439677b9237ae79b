// RocketStreams' part of the soak. Encoders upload numbered segments. A viewer must find every one
// that a playlist names, with the right bytes, unless the edge dies or the segment ages out.

#include <curl/curl.h>
#include <fmt/core.h>

#include <sstream>

#include "soak/client.h"
#include "soak/stage.h"
#include "support/certificates.h"

namespace rocket::soak {
namespace streams {
namespace {

using namespace std::chrono_literals;

constexpr unsigned kStreams = 2;
constexpr unsigned kViewers = 5;
constexpr std::uint64_t kListed = 4;
constexpr std::size_t kMaxSegment = 250'000;

struct Ledger {
  std::array<Count, kStreams> begun;  ///< Segments are numbered from 1, through all lives.
  std::array<std::array<Count, kStreams>, kViewers> watched;
  Count segments;
};

/// Keeps its connection between requests.
class Http {
 public:
  struct Reply {
    long status = 0;  ///< 0 unless all of the answer came.
    std::string body;
    bool reconnected = false;
  };

  /// `port` is [https://]HOST:PORT.
  explicit Http(const std::string& port)
      : base_(port.starts_with("https:") ? port : "http://" + port) {
    set(CURLOPT_PROXY, "");
    set(CURLOPT_TIMEOUT, 60L);
    set(CURLOPT_CAINFO, test::test_certificate().authority.c_str());
    set(CURLOPT_SSL_VERIFYHOST, 0L);  // See `client_network`.
    set(
        CURLOPT_WRITEFUNCTION, +[](char* bytes, std::size_t, std::size_t count, void* body) {
          static_cast<std::string*>(body)->append(bytes, count);
          return count;
        });
  }

  Reply get(const std::string& path) {
    Reply reply;
    set(CURLOPT_URL, (base_ + path).c_str());
    set(CURLOPT_WRITEDATA, &reply.body);
    if (curl_easy_perform(handle_.get()) != CURLE_OK) return {};
    long connections = 0;
    curl_easy_getinfo(handle_.get(), CURLINFO_RESPONSE_CODE, &reply.status);
    curl_easy_getinfo(handle_.get(), CURLINFO_NUM_CONNECTS, &connections);
    reply.reconnected = connections > 0;
    return reply;
  }

  /// Only `put` may follow.
  void put(const std::string& path, const std::string& body) {
    set(CURLOPT_CUSTOMREQUEST, "PUT");
    set(CURLOPT_POSTFIELDSIZE, static_cast<long>(body.size()));
    set(CURLOPT_POSTFIELDS, body.data());
    if (const Reply reply = get(path); reply.status / 100 != 2) {
      broken(fmt::format("the upload of {} got {} {}", path, reply.status, reply.body));
    }
  }

 private:
  template <class Value>
  void set(CURLoption option, Value value) {
    curl_easy_setopt(handle_.get(), option, value);
  }

  std::string base_;
  std::unique_ptr<CURL, void (*)(CURL*)> handle_{curl_easy_init(), curl_easy_cleanup};
};

// Each role takes LEDGER NUMBER PORT.

/// Like a restarted ffmpeg, it counts its playlist from 0 again.
ROCKET_ROLE(encoder) {
  const unsigned stream = std::stoi(arguments.at(1));
  Count& begun = open_ledger<Ledger>(arguments.at(0)).begun.at(stream);
  Http ingest(arguments.at(2));
  const std::uint64_t first = begun + 1;
  for (announce_ready();; pace(250ms)) {
    const std::uint64_t newest = ++begun;
    std::string segment = content(stream, newest, kMaxSegment);
    if (newest % 20 == 0 && injects("loss")) segment.pop_back();
    ingest.put(fmt::format("/cam{}/{}.ts", stream, newest), segment);

    const std::uint64_t oldest = newest - std::min(newest - first, kListed - 1);
    std::string playlist =
        fmt::format("#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXT-X-MEDIA-SEQUENCE:{}\n", oldest - first);
    for (std::uint64_t each = oldest; each <= newest; ++each) {
      playlist += fmt::format("#EXTINF:0.25,\n{}.ts\n", each);
    }
    ingest.put(fmt::format("/cam{}/index.m3u8", stream), playlist);
  }
}

void watch(Http& edge, Ledger& ledger, unsigned stream, Count& watched) {
  const Http::Reply playlist = edge.get(fmt::format("/cam{}/index.m3u8", stream));
  if (playlist.status != 200) return;
  std::istringstream lines(playlist.body);
  for (std::string name; std::getline(lines, name);) {
    if (name.empty() || name[0] == '#' || std::stoull(name) <= watched) continue;
    const std::uint64_t number = std::stoull(name);
    const Http::Reply reply = edge.get(fmt::format("/cam{}/{}", stream, name));
    if (reply.status == 0 || reply.reconnected) return;
    if (reply.status == 200) {
      if (check_content(reply.body, stream, kMaxSegment) != number)
        broken(name + " has another segment's bytes");
      watched = number;
      ++ledger.segments;
    } else if (number + kListed > ledger.begun.at(stream)) {
      broken(fmt::format("{} of stream {} is in the playlist, but got {}", name, stream,
                         reply.status));
    }
  }
}

ROCKET_ROLE(viewer) {
  auto& ledger = open_ledger<Ledger>(arguments.at(0));
  auto& watched = ledger.watched.at(std::stoul(arguments.at(1)));
  Http edge(arguments.at(2));
  for (announce_ready();; pace(300ms)) {
    for (unsigned stream = 0; stream < kStreams; ++stream)
      watch(edge, ledger, stream, watched.at(stream));
  }
}

}  // namespace
}  // namespace streams

void soak_streams(Stage& stage) {
  const auto add_node = [&](const std::string& name, Fate fate, const std::string& scheme,
                            Arguments words) {
    std::string port = new_address(scheme);
    words.insert(words.end(), {"--http", port, "--http-threads", "1"});
    stage.add_server(name, suite_command("rocketstreams", words), fate);
    return port;
  };
  const auto add = [&](const std::string& name, Fate fate, const std::string& role, unsigned number,
                       const std::string& port) {
    stage.add_client(name, test::role(role, {stage.path("ledger"), std::to_string(number), port}),
                     fate);
  };
  const std::string shm = new_address("shm");
  const std::string tls = new_address("tls");
  const std::string relayed = new_address("tcp");
  const std::string ingest =
      add_node("ingest", Fate::kSpared, "", {"ingest", "--listen", shm, "--listen", tls});
  const std::string relay =
      add_node("lasting relay", Fate::kSpared, "https", {"edge", tls, "--listen", relayed});
  const std::array edges{add_node("shm edge", Fate::kKilled, "", {"edge", shm}),
                         add_node("tls edge", Fate::kKilled, "https", {"edge", tls}),
                         add_node("relay's tcp edge", Fate::kKilled, "", {"edge", relayed})};
  add("lasting encoder", Fate::kSpared, "encoder", 0, ingest);
  add("encoder", Fate::kKilled, "encoder", 1, ingest);
  add("shm edge's viewer", Fate::kSpared, "viewer", 0, edges[0]);
  add("tls edge's viewer", Fate::kSpared, "viewer", 1, edges[1]);
  add("tcp edge's viewer", Fate::kKilled, "viewer", 2, edges[2]);
  add("relay's viewer", Fate::kKilled, "viewer", 3, relay);
  add("relay's other viewer", Fate::kKilled, "viewer", 4, relay);
  stage.play();

  auto& ledger = open_ledger<streams::Ledger>(stage.path("ledger"));
  for (unsigned stream = 0; stream < streams::kStreams; ++stream) {
    stage.await(fmt::format("every viewer to see stream {} again", stream),
                [&, after = ledger.begun.at(stream).load()] {
                  return std::ranges::all_of(ledger.watched, [&](const auto& watched) {
                    return watched.at(stream) > after;
                  });
                });
  }
  stage.note(fmt::format("{} segments checked", ledger.segments.load()));
}

}  // namespace rocket::soak
