#include "transport/rdma/quirks.h"

namespace rocketnet::internal {
namespace {

bool may_be_within(const CardIdentity& card, unsigned first, unsigned last) {
  return !card.library_release || (*card.library_release >= first && *card.library_release <= last);
}

void add_broadcom_quirks(const CardIdentity& card, Quirks& quirks) {
  if (quirks.atomics && may_be_within(card, 0, 46)) {
    quirks.atomics = false;
    quirks.notes.push_back(
        {"before rdma-core 47, fetch-and-add adds the wrong number", "atomics are not used"});
  }
  if (may_be_within(card, 47, 49)) {
    quirks.empty_request_must_begin_chain = true;
    quirks.notes.push_back(
        {"in rdma-core 47 to 49, an empty request takes the length of the one before it",
         "each gets a doorbell of its own"});
  }
  if (may_be_within(card, 47, 56)) {
    quirks.inline_data = false;
    quirks.notes.push_back(
        {"in rdma-core 47 to 56, inline data can be corrupted", "nothing is sent inline"});
  }
}

}  // namespace

Quirks quirks_of(const CardIdentity& card) {
  Quirks quirks{.atomics = card.reports_atomics};
  if (card.vendor == kIntel || card.vendor == kBroadcom) {
    quirks.notes.push_back({"a queue pair cannot refuse its peer's reads and writes",
                            "a request to connect must prove the secret"});
  }
  if (card.vendor == kIntel && may_be_within(card, 37, 51)) {
    quirks.notes.push_back(
        {"in rdma-core 37 to 51, a completion's opcode does not tell sends from writes",
         "only writes carry an immediate"});
  }
  if (card.vendor == kBroadcom) add_broadcom_quirks(card, quirks);
  if (card.vendor == kMellanox) {
    quirks.notes.push_back({"a revoked key is issued again for another region",
                            "each region has a random base address, which a late write misses"});
  }
  return quirks;
}

Result<void> check_protocol(CardProtocol protocol) {
  if (protocol == CardProtocol::kInfiniBandOrRoce) return {};
  if (protocol == CardProtocol::kIwarp) {
    return fail(Errc::kUnsupported,
                "the card speaks iWARP, and rdma:// needs RoCE or InfiniBand; switch it to RoCE, "
                "or add a fallback: ADDR|tcp://...");
  }
  return fail(Errc::kUnsupported,
              "the card has no reliable connections, as with Amazon's EFA; use tcp://");
}

}  // namespace rocketnet::internal
