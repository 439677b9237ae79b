// Rights in RocketStreams: uploads, and the nodes that follow.

#include "rights/table.h"
#include "rocketbufs/hls.h"
#include "rocketbufs/rocketbufs.h"
#include "rocketnet/reload.h"
#include "streams/client.h"

namespace rocket::test {
namespace {

std::string authorization_of(const Holder& holder) {
  return "Authorization: Bearer " + password_of(holder.secret) + "\r\n";
}

rs::IngestOptions ingest_options(const std::string& scheme, const rbmq::Options& runtime) {
  return {.node = {.listen = {fresh_address(scheme)}, .runtime = runtime},
          .http = {.addresses = {"127.0.0.1:0"}, .threads = 1}};
}

void upload_stream(const rs::HlsServer& ingest, const std::string& stream) {
  const std::string header = authorization_of(Holder());
  const auto put = [&](const std::string& file, const std::string& body) {
    EXPECT_EQ(request(ingest.urls()[0], "PUT", "/" + stream + "/" + file, header, body).status,
              201);
  };
  put("s0.ts", "a segment");
  put("index.m3u8", playlist_of(0, 0, "#EXT-X-TARGETDURATION:600\n"));
}

TEST(UploadRights, OfEachRequest) {
  const LogCapture log;
  const auto ingest = must(rs::start_ingest(ingest_options("shm", options_with(kRoot))));
  const auto asking = [&](const char* method, const char* path) {
    return [&, method, path](const Holder& holder) -> Result<void> {
      const std::string_view verb = method;
      if (verb == "DELETE" || verb == "GET") upload_stream(*ingest, "a.t");
      const Response reply = request(ingest->urls()[0], verb, path, authorization_of(holder),
                                     verb.starts_with('P') ? "bytes" : "");
      if (reply.status / 100 == 2) return {};
      return fail(reply.status == 403 ? Errc::kDenied : Errc::kProtocol, reply.body);
    };
  };
  const char* const lacks = R"(write on "a.t")";
  check_table(holders(),
              {{"PUT", "FWwmtx", lacks, asking("PUT", "/a.t/s1.ts")},
               {"POST", "FWwmtx", lacks, asking("POST", "/a.t/s2.ts")},
               {"PUT with escapes", "FWwmtx", lacks, asking("PUT", "/%61%2Et/s3.ts")},
               {"PUT after a dot", "FWwmtx", lacks, asking("PUT", "/./a.t/s4.ts")},
               {"PUT to a name with a space", "FWwmt", R"(write on "a.t 2")",
                asking("PUT", "/a.t%202/s.ts")},
               {"GET of a playlist", "FRWrwmtxg", lacks, asking("GET", "/a.t/index.m3u8")},
               {"DELETE of a file", "FWwmtx", lacks, asking("DELETE", "/a.t/s0.ts")},
               {"DELETE of a stream", "FWwmtx", lacks, asking("DELETE", "/a.t")}});
  const std::string tenant = authorization_of(holders("t").front());
  for (const char* const path : {"/a.t/../b.t/s.ts", "/a.t%2F..%2Fb.t/s.ts"})
    EXPECT_EQ(request(ingest->urls()[0], "PUT", path, tenant, "bytes").status, 400) << path;
}

class FollowerRights : public TransportTest {
 protected:
  FollowerRights() {
    for (const char* const name : {"b.t", "a.t"}) add_stream(name);
  }

  void add_stream(const std::string& name) {
    const rs::RsId id = must(source.create_stream(name, 64 * rs::kKiB));
    must(source.set_outbound("follower", id));
    must(source.disseminate_chunk(must(source.allocate_chunk(id, 100)), 100));
  }

  /// Whether a node that asks for `inbound`, and to which all is routed, gets a chunk of `stream`.
  Result<void> follow(const Holder& holder, const std::string& inbound, const std::string& stream) {
    rs::RsManager node(
        {.node = "follower", .upstream = source.addresses(), .runtime = holder.options});
    if (auto asked = node.set_inbound(inbound); !asked) return asked;
    node.inbound_callback([](const rs::RsChunk&) {});
    EXPECT_TRUE(eventually([&] { return node.status().upstream_nodes == 1; }));
    // A new stream is offered after the old ones, so its arrival shows that no other is to come.
    const auto rights = must(rocketnet::Secret::of(holder.options.network)).rights();
    const std::string last = rights.allows(rocketnet::Right::kRead, "a.s")   ? "a.s"
                             : rights.allows(rocketnet::Right::kRead, "b.s") ? "b.s"
                                                                             : "@stats";
    const auto find = [&](const std::string& name) {
      const auto received = node.status().received;
      const auto found = std::ranges::find(received, name, &rs::RsStreamInfo::name);
      return found == received.end() ? std::nullopt : std::optional(*found);
    };
    EXPECT_TRUE(eventually([&] { return source.status().downstream_nodes > 0; }));
    const rs::RsId marker = must(source.create_stream(last, 4 * rs::kKiB));
    must(source.set_outbound("follower", marker));
    EXPECT_TRUE(eventually([&] { return find(last).has_value(); }));
    must(source.destroy_stream(marker));
    const bool is_offered = find(stream).has_value();
    EXPECT_TRUE(!is_offered || eventually([&] { return find(stream)->chunks == 1; }));
    return shown(is_offered);
  }

  const LogCapture log;
  rs::RsManager source{{.listen = {fresh_address()}, .runtime = options_with(kRoot)}};
};
ROCKET_TEST_ON(FollowerRights, "shm", "tcp", "tls", "rdma", "srdma");

TEST_P(FollowerRights, OfEachWayToAskForAStream) {
  const auto following = [this](const char* inbound, const char* stream) {
    return [=, this](const Holder& holder) {
      EXPECT_TRUE(eventually([&] { return source.status().downstream_nodes == 0; }));
      return follow(holder, inbound, stream);
    };
  };
  check_table(holders_on(scheme(), "rb"),
              {{"by name", "FRrmtxg", R"(read on "a.t")", following("a.t", "a.t")},
               {"with all others", "FRrmtxg", "lacks the right read", following("*", "a.t")},
               {"by a route upstream", "FR", R"(read on "a.t")", following("a.t", "b.t")}});
}

TEST_P(FollowerRights, GuessingTheBufferOfAnotherStreamEndsTheConnection) {
  const auto guess = [&](const char* letter, rocketbufs::bid_t bid) {
    const Holder holder = holders(letter).front();
    std::atomic<bool> has_data = false;
    rocketbufs::rIn in(
        rocketbufs::Connection(source.addresses()[0], holder.runtime, "rocketstreams/2 guesser"));
    in.set_data_arrived_cb([&](auto, const auto&) { has_data = true; });
    (void)in.subscribe(bid, 64 * rs::kKiB);
    EXPECT_TRUE(eventually([&] { return has_data || in.connection().error(); }));
    return has_data ? std::nullopt : in.connection().error();
  };
  EXPECT_FALSE(guess("F", 1));
  EXPECT_ERROR(guess("r", 1), Errc::kDenied, R"(read on "*")");
  EXPECT_ERROR(guess("w", 2), Errc::kDenied, "lacks the right read");
}

TEST(EdgeRights, AnEdgeListsWhatItMayReadAndSaysWhyItIsTurnedAway) {
  const LogCapture log;
  const TempDir folder;
  rbmq::Options runtime = options_with(kRoot);
  runtime.network.revoked_file = folder.write("revoked", "");
  const auto ingest = must(rs::start_ingest(ingest_options("tcp", runtime)));
  rs::EdgeOptions options{
      .node = {.upstream = ingest->addresses(), .runtime = holders("r").front().options},
      .http = {.addresses = {"127.0.0.1:0"}, .threads = 1}};
  const auto edge = must(rs::start_edge(options));
  for (const char* const stream : {"b.t", "a.t"}) upload_stream(*ingest, stream);
  const auto get = [&](const char* path) { return request(edge->urls()[0], "GET", path); };
  ASSERT_TRUE(eventually([&] { return get("/a.t/index.m3u8").status == 200; }));
  EXPECT_EQ(get("/streams.json").body.find("b.t"), std::string::npos);
  EXPECT_EQ(get("/b.t/s0.ts").status, 404);

  folder.write("revoked", "holder-r\n");
  ASSERT_OK(rocketnet::reload());
  EXPECT_TRUE(eventually(
      [&] { return bool(failed_with(edge->check_health(), Errc::kDenied, "revoked")); }));
  folder.write("revoked", "");
  ASSERT_OK(rocketnet::reload());
  EXPECT_TRUE(eventually([&] { return edge->check_health().has_value(); }));

  options.node.inbound = {"b.t"};
  EXPECT_ERROR(rs::start_edge(options), Errc::kDenied, R"(read on "b.t")");
  options.node.inbound = {};
  options.node.listen = {fresh_address("shm")};
  EXPECT_ERROR(rs::start_edge(options), Errc::kInvalidArgument, "root");
}

}  // namespace
}  // namespace rocket::test
