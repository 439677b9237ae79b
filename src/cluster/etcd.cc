#include "cluster/etcd.h"

#include <nlohmann/json.hpp>
#include <openssl/evp.h>

#include "rocketnet/log.h"

// The gateway follows Protocol Buffers' JSON mapping: bytes are Base64, 64-bit numbers are strings,
// and a field that is zero, false or empty is left out.

namespace rocketnet::cluster {
namespace {

using Json = nlohmann::json;

std::string to_base64(std::string_view bytes) {
  std::string text((bytes.size() + 2) / 3 * 4, '\0');
  EVP_EncodeBlock(reinterpret_cast<unsigned char*>(text.data()),
                  reinterpret_cast<const unsigned char*>(bytes.data()),
                  static_cast<int>(bytes.size()));
  return text;
}

std::string bytes_at(const Json& object, const char* field) {
  const std::string text = object.value(field, "");
  std::string bytes(text.size(), '\0');
  const int padded = EVP_DecodeBlock(reinterpret_cast<unsigned char*>(bytes.data()),
                                     reinterpret_cast<const unsigned char*>(text.data()),
                                     static_cast<int>(text.size()));
  const int padding = int{text.ends_with('=')} + int{text.ends_with("==")};
  if (padded < padding) throw std::invalid_argument("bad Base64");
  bytes.resize(padded - padding);
  return bytes;
}

std::int64_t number_at(const Json& object, const char* field) {
  return std::stoll(object.value(field, "0"));
}

Json json_of(const KeyRange& range) {
  return {{"key", to_base64(range.begin)}, {"range_end", to_base64(range.end)}};
}

Error not_etcd() {
  return {Errc::kProtocol, "the answer is not etcd's; give the client URL of etcd 3.4 or later"};
}

/// Throws if the shape of the reply is wrong.
Result<Json> parse_reply(long status, const std::string& body) {
  Json answer = Json::parse(body);
  if (status == 200 && !answer.contains("error")) return answer;
  // A stream, which keeping alive is, wraps its error and may report it under status 200.
  const Json& error = answer.contains("message") ? answer : answer.at("error");
  return fail(status == 401 || status == 403 ? Errc::kDenied : Errc::kRefused,
              quote(error.at("message").get<std::string>()));
}

/// Posts `request`, and passes the reply to `read`, which throws if its shape is wrong.
template <class Read>
auto call(EtcdTransport& transport, std::string_view method, const Json& request, Read read)
    -> Result<decltype(read(request))> {
  decltype(read(request)) value{};
  const auto accept = [&](long status, const std::string& body) -> Result<void> {
    try {
      return parse_reply(status, body).map([&](const Json& reply) { value = read(reply); });
    } catch (const Json::exception&) {
      return fail(not_etcd());
    } catch (const std::logic_error&) {
      return fail(not_etcd());
    }
  };
  return transport.post(method, request.dump(), accept).map([&] { return std::move(value); });
}

}  // namespace

Result<Etcd> Etcd::open(const EtcdOptions& options) {
  return EtcdTransport::open(options).map(
      [](std::unique_ptr<EtcdTransport> transport) { return Etcd(std::move(transport)); });
}

Result<std::vector<KeyValue>> Etcd::read(const KeyRange& range, std::size_t limit) {
  Json request = json_of(range);
  if (limit != 0) request["limit"] = std::to_string(limit);
  return call(*transport_, "kv/range", request, [](const Json& reply) {
    (void)reply.at("header");  // Any other JSON object would pass for an empty list.
    std::vector<KeyValue> pairs;
    for (const Json& pair : reply.value("kvs", Json::array())) {
      pairs.push_back(
          {bytes_at(pair, "key"), bytes_at(pair, "value"), number_at(pair, "mod_revision")});
    }
    return pairs;
  });
}

Result<bool> Etcd::put_if(const ConditionalPut& put) {
  Json request;
  for (const ConditionalPut::Unchanged& condition : put.conditions) {
    request["compare"].push_back({{"key", to_base64(condition.key)},
                                  {"target", "MOD"},
                                  {"result", "EQUAL"},
                                  {"mod_revision", std::to_string(condition.revision)}});
  }
  request["success"][0]["request_put"] = {{"key", to_base64(put.key)},
                                          {"value", to_base64(put.value)},
                                          {"lease", std::to_string(put.lease)}};
  Json& steps = request["success"];
  for (const auto& [key, value] : put.also_put) {
    steps[steps.size()]["request_put"] = {{"key", to_base64(key)}, {"value", to_base64(value)}};
  }
  for (const KeyRange& range : put.also_erase) {
    steps[steps.size()]["request_delete_range"] = json_of(range);
  }
  return call(*transport_, "kv/txn", request,
              [](const Json& reply) { return reply.value("succeeded", false); });
}

Result<LeaseId> Etcd::grant(std::chrono::seconds time_to_live) {
  return call(*transport_, "lease/grant", {{"TTL", time_to_live.count()}}, [](const Json& reply) {
    return LeaseId{std::stoll(reply.at("ID").get<std::string>())};
  });
}

Result<bool> Etcd::keep_alive(LeaseId lease) {
  return call(*transport_, "lease/keepalive", {{"ID", std::to_string(lease)}},
              [](const Json& reply) { return number_at(reply.at("result"), "TTL") > 0; });
}

Result<void> Etcd::revoke(LeaseId lease) {
  return call(*transport_, "lease/revoke", {{"ID", std::to_string(lease)}},
              [](const Json&) { return 0; })
      .map([](int) {});
}

}  // namespace rocketnet::cluster
