// The table of requests, and the handlers of those that open a connection.

#include "rbmq/kafka/requests.h"

#include "rbmq/kafka/connection.h"

namespace rbmq::internal::kafka {

static void serve(Call& call, const ApiVersions::Request& /*request*/,
                  ApiVersions::Response& response) {
  response.apis = served_apis(call.arena());
}

static void serve(Call& call, const SaslHandshake::Request& request,
                  SaslHandshake::Response& response) {
  Connection& connection = call.connection();
  if (connection.authenticated() || connection.in_sasl()) {
    response.error = Code::kIllegalSaslState;
    return;
  }
  response.mechanisms = call.arena().list<Text>(kSaslMechanisms.size());
  std::ranges::copy(kSaslMechanisms, response.mechanisms.begin());
  if (auto exchange = call.context().sasl.begin(request.mechanism)) {
    return connection.begin_sasl(std::move(exchange), call.version() == 0);
  }
  response.error = Code::kUnsupportedSaslMechanism;
}

static void serve(Call& call, const SaslAuthenticate::Request& request,
                  SaslAuthenticate::Response& response) {
  const Outcome<std::string> token = call.connection().take_token(text_of(request.token));
  if (token) {
    response.token = bytes_of(*token);
  } else {
    call.refuse(response, token.error());
  }
  call.reply();
  if (!token && !call.connection().authenticated()) call.connection().close_after_output();
}

namespace {

template <class Kind>
constexpr Route route_to(unsigned flags = 0) {
  return {Kind::kApi, flags,
          [](Call& call, Bytes frame) { return call.start<Kind>(frame, serve); }};
}

// In the order of their keys.
constexpr std::array kRoutes{
    route_to<Produce>(Route::kOverlaps),
    route_to<Fetch>(),  // It waits for room itself, once it has something to send.
    route_to<ListOffsets>(),
    route_to<Metadata>(Route::kLongReply),
    route_to<OffsetCommit>(),
    route_to<OffsetFetch>(Route::kLongReply),
    route_to<FindCoordinator>(),
    route_to<JoinGroup>(Route::kLongReply),
    route_to<Heartbeat>(),
    route_to<LeaveGroup>(),
    route_to<SyncGroup>(Route::kLongReply),
    route_to<DescribeGroups>(Route::kLongReply),
    route_to<ListGroups>(Route::kLongReply),
    route_to<SaslHandshake>(Route::kBeforePassword),
    route_to<ApiVersions>(Route::kBeforePassword),
    route_to<CreateTopics>(Route::kLongReply),
    route_to<DeleteTopics>(),
    route_to<DeleteRecords>(),
    route_to<InitProducerId>(),
    route_to<OffsetForLeaderEpoch>(),
    route_to<DescribeConfigs>(Route::kLongReply),
    route_to<AlterConfigs>(),
    route_to<SaslAuthenticate>(Route::kBeforePassword),
    route_to<CreatePartitions>(),
    route_to<DeleteGroups>(),
    route_to<IncrementalAlterConfigs>(),
    route_to<OffsetDelete>(),
    route_to<DescribeCluster>(),
};
static_assert(kRoutes.back().api.key < std::ssize(decltype(Context::requests){}));

}  // namespace

std::span<const Route> routes() { return kRoutes; }

const Route* find_route(std::int16_t key) {
  for (const Route& route : kRoutes) {
    if (route.api.key == key) return &route;
  }
  return nullptr;
}

List<ApiVersions::Entry> served_apis(Arena& arena) {
  const auto apis = arena.list<ApiVersions::Entry>(kRoutes.size());
  for (std::size_t i = 0; i < apis.size(); ++i)
    apis[i] = {kRoutes[i].api.key, kRoutes[i].api.versions};
  return apis;
}

}  // namespace rbmq::internal::kafka
