// Posting work requests, with the refusals and the bugs of each card.

#include <algorithm>
#include <cstring>
#include <list>
#include <optional>
#include <span>
#include <vector>

#include "cards/interposer/data_path.h"
#include "cards/interposer/keys.h"
#include "cards/interposer/profile.h"
#include "cards/interposer/tally.h"

namespace rocket::cards {
namespace {

const Tap::OnPayload* installed_tap = nullptr;  // Guarded by `LockedObjects`.

bool is_atomic(const ibv_send_wr& request) {
  return request.opcode == IBV_WR_ATOMIC_CMP_AND_SWP ||
         request.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
}

bool is_write(const ibv_send_wr& request) {
  return request.opcode == IBV_WR_RDMA_WRITE || request.opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}

bool is_read(const ibv_send_wr& request) { return request.opcode == IBV_WR_RDMA_READ; }
bool is_inline(const ibv_send_wr& request) { return (request.send_flags & IBV_SEND_INLINE) != 0; }

std::uint64_t bytes_of(const ibv_send_wr& request) {
  std::uint64_t bytes = 0;
  for (int i = 0; i < request.num_sge; ++i) bytes += request.sg_list[i].length;
  return bytes;
}

bool card_refuses(const ibv_send_wr& request) {
  const bool has_immediate =
      request.opcode == IBV_WR_SEND_WITH_IMM || request.opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
  const std::uint32_t limit = card().inline_bytes;
  return (has(kNoAtomics) && is_atomic(request)) || (has(kIwarp) && has_immediate) ||
         (limit != 0 && is_inline(request) && bytes_of(request) > limit);
}

/// A copy of the program's requests, up to the first that the card refuses, as the card would
/// carry them out.
class Chain {
 public:
  Chain(ibv_send_wr* first, std::uint64_t& last_swap) {
    for (refused_ = first; refused_ != nullptr && !card_refuses(*refused_);
         refused_ = refused_->next) {
      originals_.push_back(refused_);
      copies_.push_back(*refused_);
    }
    ibv_send_wr* previous = nullptr;
    for (ibv_send_wr& request : copies_) {
      translate_key(request);
      if (installed_tap != nullptr && !is_read(request) && !is_atomic(request))
        show_to_tap(request);
      if (has(kWrongAddend)) use_stale_addend(request, last_swap);
      if (has(kCorruptInline) && is_inline(request)) corrupt(request);
      if (previous != nullptr) {
        if (has(kEmptyRequestsInherit) && request.num_sge == 0) inherit(request, *previous);
        previous->next = &request;
      }
      request.next = nullptr;
      previous = &request;
    }
  }

  /// Returns what `ibv_post_send` should, and forgets the requests that were not posted.
  int post(ibv_qp* qp, decltype(ibv_context_ops::post_send) real, ibv_send_wr** refused) {
    ibv_send_wr* failed = nullptr;
    int result = copies_.empty() ? 0 : real(qp, copies_.data(), &failed);
    if (result != 0 && failed != nullptr) {
      refused_ = originals_[failed - copies_.data()];
      originals_.resize(failed - copies_.data());
    }
    if (result == 0 && refused_ != nullptr) result = error_number(EINVAL);
    *refused = refused_;
    return result;
  }

  [[nodiscard]] std::span<ibv_send_wr* const> requests() const { return originals_; }

 private:
  struct Payload {
    std::string bytes;
    ibv_sge entry;
  };

  static void translate_key(ibv_send_wr& request) {
    if (is_atomic(request)) {
      request.wr.atomic.rkey = real_key_of(request.wr.atomic.rkey);
    } else if (is_write(request) || is_read(request)) {
      request.wr.rdma.rkey = real_key_of(request.wr.rdma.rkey);
    }
  }

  /// The library puts the addend where the compared value goes, and the card adds whatever the
  /// field of the swapped value holds.
  static void use_stale_addend(ibv_send_wr& request, std::uint64_t& last_swap) {
    if (request.opcode == IBV_WR_ATOMIC_CMP_AND_SWP) last_swap = request.wr.atomic.swap;
    if (request.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) request.wr.atomic.compare_add = last_swap;
  }

  /// Soft-RoCE takes a request's length from its entries, so those are what is inherited.
  static void inherit(ibv_send_wr& request, const ibv_send_wr& previous) {
    request.sg_list = previous.sg_list;
    request.num_sge = previous.num_sge;
    request.send_flags &= ~IBV_SEND_INLINE;
    if (is_inline(previous) && !is_read(request)) request.send_flags |= IBV_SEND_INLINE;
  }

  static std::string payload_of(const ibv_send_wr& request) {
    std::string bytes;
    for (const ibv_sge& entry : std::span(request.sg_list, request.num_sge)) {
      bytes.append(reinterpret_cast<const char*>(entry.addr), entry.length);
    }
    return bytes;
  }

  void corrupt(ibv_send_wr& request) {
    std::string bytes = payload_of(request);
    if (bytes.empty()) return;
    bytes.back() = static_cast<char>(~bytes.back());
    send_inline(request, std::move(bytes));
  }

  void show_to_tap(ibv_send_wr& request) {
    std::string bytes = payload_of(request);
    (*installed_tap)(bytes);
    if (bytes != payload_of(request)) send_inline(request, std::move(bytes));
  }

  void send_inline(ibv_send_wr& request, std::string bytes) {
    Payload& payload = payloads_.emplace_back();
    payload.bytes = std::move(bytes);
    request.send_flags |= IBV_SEND_INLINE;
    payload.entry = {.addr = reinterpret_cast<std::uintptr_t>(payload.bytes.data()),
                     .length = static_cast<std::uint32_t>(payload.bytes.size())};
    request.sg_list = &payload.entry;
    request.num_sge = 1;
  }

  std::vector<ibv_send_wr*> originals_;
  std::vector<ibv_send_wr> copies_;
  std::list<Payload> payloads_;
  ibv_send_wr* refused_;
};

void count_traffic(Counters& counters, const char* device, const ibv_send_wr& request) {
  for (DeviceTraffic& entry : counters.devices) {
    if (entry.name[0] == '\0')
      std::string_view(device).copy(entry.name.data(), entry.name.size() - 1);
    if (std::strcmp(entry.name.data(), device) != 0) continue;
    (is_read(request) ? entry.read_bytes : entry.write_bytes) += bytes_of(request);
    return;
  }
}

void count_posted(const ibv_qp& qp, const Chain& chain) {
  tally([&](Counters& counters) {
    ++counters.doorbells;
    for (const ibv_send_wr* const request : chain.requests()) {
      ++counters.requests[request->opcode % counters.requests.size()];
      if (is_inline(*request)) ++counters.inline_requests;
      if (is_read(*request) || is_write(*request)) {
        count_traffic(counters, qp.context->device->name, *request);
      }
    }
  });
}

bool is_signalled(const QueuePair& pair, const ibv_send_wr& request) {
  return pair.signals_all || (request.send_flags & IBV_SEND_SIGNALED) != 0;
}

std::size_t signalled_in(const QueuePair& pair, const Chain& chain) {
  std::size_t signalled = 0;
  for (const ibv_send_wr* const request : chain.requests()) {
    if (is_signalled(pair, *request)) ++signalled;
  }
  return signalled;
}

}  // namespace

extern "C" void rocket_cards_tap(const Tap::OnPayload* on_payload) {
  const LockedObjects objects;
  installed_tap = on_payload;
}

int post_send(ibv_qp* qp, ibv_send_wr* first, ibv_send_wr** refused) {
  // Soft-RoCE moves the data during the call, so the lock is not held across it. The requests are
  // recorded beforehand, since another thread may poll their completions before it returns.
  std::optional<LockedObjects> objects(std::in_place);
  const Context& context = (*objects)->contexts.at(qp->context);
  if (context.removed) {
    *refused = first;
    return error_number(EIO);
  }
  QueuePair unknown{};
  QueuePair* const known = (*objects)->find(qp->context, qp->qp_num);
  QueuePair& pair = known != nullptr ? *known : unknown;
  Chain chain(first, pair.last_swap);
  const std::size_t expected = signalled_in(pair, chain);
  pair.signalled_outstanding += expected;
  objects.reset();

  const int result = chain.post(qp, context.real_ops.post_send, refused);
  count_posted(*qp, chain);

  objects.emplace();
  pair.signalled_outstanding -=
      std::min(pair.signalled_outstanding, expected - signalled_in(pair, chain));
  if (!chain.requests().empty()) {
    pair.ends_unsignalled = !is_signalled(pair, *chain.requests().back());
  }
  return result;
}

}  // namespace rocket::cards
