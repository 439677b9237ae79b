#include "transport/rdma/cm_hello.h"

#include <fmt/core.h>
#include <sys/random.h>

#include <algorithm>

#include "base/check.h"
#include "base/codec.h"
#include "wire/handshake.h"

namespace rocketnet::internal {
namespace {

Mac proof_of(CmHello hello, std::string_view secret, const CmHello* request) {
  hello.proof = {};
  std::string transcript = " on rdma";
  if (request != nullptr) transcript.append(text_of(encode(*request)));
  transcript.append(text_of(encode(hello)));
  return make_proof(secret, request == nullptr ? Role::kCaller : Role::kListener, transcript);
}

}  // namespace

void sign(CmHello& hello, std::string_view secret, const CmHello* request) {
  hello.has_secret = secret.empty() ? 0 : 1;
  ROCKET_CHECK(::getentropy(hello.nonce.data(), hello.nonce.size()) == 0);
  std::copy_n(proof_of(hello, secret, request).begin(), hello.proof.size(), hello.proof.begin());
}

Result<void> verify(const CmHello& hello, std::string_view secret, const CmHello* request) {
  const bool peer_has = hello.has_secret != 0;
  return (request == nullptr ? check_both_have_secret(peer_has, !secret.empty())
                             : check_both_have_secret(!secret.empty(), peer_has))
      .and_then([&] { return check_proof(hello.proof, proof_of(hello, secret, request)); });
}

Result<std::string> find_key_of(const CmHello& request, const Keyring& keys) {
  Result<void> proof;
  for (const std::string& key : keys.gate_keys(request.key_id)) {
    proof = verify(request, key);
    if (proof) return key;
  }
  ROCKET_CHECK(!proof);  // A listener has a root, or else the one empty key.
  return fail(proof.error());
}

Result<CmHello> decode_hello(Bytes private_data) {
  Bytes front = private_data;
  const auto mark = take<std::uint32_t>(front);
  const auto version = take<std::uint32_t>(front);
  if (mark == kCmMark && version && *version != kCmVersion) {
    return fail(Errc::kProtocol,
                fmt::format("one end speaks version {} of rdma:// and the other {}; upgrade the "
                            "older side",
                            *version, kCmVersion));
  }
  const auto hello = take<CmHello>(private_data);
  if (mark != kCmMark || !hello) return fail(Errc::kProtocol, "the peer is not RocketNet");
  return *hello;
}

CmRejection encode_rejection(const Error& why) {
  CmRejection rejection{.code = static_cast<std::uint32_t>(why.code())};
  why.message().copy(rejection.text.data(), rejection.text.size());
  return rejection;
}

Error decode_rejection(Bytes private_data) {
  const auto rejection = take<CmRejection>(private_data);
  if (!rejection || rejection->mark != kCmMark) {
    return {Errc::kProtocol,
            "the listener rejected the connection; it may be of an older release, or overloaded, "
            "and its log says why"};
  }
  const std::string_view text(rejection->text.data(), rejection->text.size());
  return decode_error(rejection->code, bytes_of(text.substr(0, text.find('\0'))))
      .within("the peer says");
}

}  // namespace rocketnet::internal
