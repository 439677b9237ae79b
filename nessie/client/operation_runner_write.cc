// Writes that run here, with one-sided operations.

#include <bitset>

#include "client/cuckoo.h"
#include "client/losses.h"
#include "client/operation_runner.h"
#include "format/rules.h"

namespace nessie::internal {
namespace {

/// A node that had no room is tried last for this long.
constexpr Duration kFullNodeBackoff = std::chrono::milliseconds(100);

}  // namespace

Error OperationRunner::unknown_outcome() {
  return {Errc::kTimeout,
          "unavailable: the key's node did not answer, so the write may or may not have been made"};
}

Task<Step> OperationRunner::write(NodeConnection& home) {
  if (!home.has_atomics()) {
    co_return refuse(
        Error(Errc::kUnsupported, "list each RDMA node in --peers by its rdma:// address"));
  }
  prepare(home);
  const bool reads_value = op_->verb == Verb::kIncrement || op_->verb == Verb::kExpire;
  const Sink old_value{.text = &derived_,
                       .limit = op_->verb == Verb::kIncrement ? kMaxNumberBytes : kMaxValueBytes};
  Step step =
      co_await index_.lookup(IndexProtocol::Intent::kWrite, reads_value ? &old_value : nullptr);
  if (step != Step::kDone) co_return step;

  if (const std::optional<Error> error = refusal()) {
    if (!index_.found()) {
      step = co_await index_.confirm();
      if (step != Step::kDone) co_return step;
      if (const std::optional<Step> lost = check_for_loss()) co_return *lost;
    }
    co_return refuse(*error);
  }
  if (index_.moving() || !index_.has_target()) {
    step = co_await free_target();
    co_return step;
  }
  if (derives()) {
    const Result<void> derived = derive_value(old_value);
    if (!derived) co_return refuse(derived.error());
  }
  if (op_->verb != Verb::kErase && !cell_) {
    step = co_await obtain_cell(home);
    if (!cell_ || step != Step::kDone) co_return step;
  }
  if (!index_.found()) step = co_await index_.fence();
  if (step != Step::kDone || !home.open()) co_return Step::kRetry;
  if (!index_.found()) {
    if (const std::optional<Step> lost = check_for_loss()) co_return *lost;
  }

  index_.queue_commit(cell_);
  const bool answered = co_await group_.wait();
  co_return finish_write(answered);
}

/// Starts an attempt. A put's entry travels with the scan if there is a cell at hand.
void OperationRunner::prepare(NodeConnection& home) {
  // A node sweeps a lost session's cells once no home has a connection from it. So an entry may
  // be published only through the link that was open when the entry was written.
  if (cell_ && (derives() || &index_.home() != &home || !cell_.link().open())) {
    cell_.reset();
  }
  index_.set_key(home, op_->key, hash_);
  losses_seen_.reset();
  if (op_->verb != Verb::kPut || derives() || cell_) return;
  mutation_ = mutation_of_put(Write::of(*op_), context_.random.next(), Scheme());
  NodeConnection& holder = preferred_holder(home);
  if (holder.takes_values() && home.knows(holder)) cell_ = holder.allocator().take(class_needed());
  if (cell_) stage(home);
}

NodeConnection& OperationRunner::preferred_holder(NodeConnection& home) const {
  NodeConnection* const near =
      run_options_->copy == RunOptions::Copy::kToHome ? nullptr : cluster_.nearer_than(home);
  return near != nullptr && near->full_until <= context_.scheduler.recently() ? *near : home;
}

Task<Step> OperationRunner::free_target() {
  if (index_.moving()) {
    co_await index_.repair();
    co_return Step::kRetry;
  }
  const bool may_have_room =
      co_await vacate_one_of(cluster_, group_, index_.home(), index_.slots());
  if (may_have_room) co_return Step::kRetry;
  const Step step = co_await index_.confirm();  // The scan may have missed the key as it moved.
  if (step != Step::kDone) co_return step;
  if (!index_.home().layout().index.can_grow(index_.home().index_shape)) {
    co_return refuse(index_full());
  }
  if (context_.holds_of(index_.home().number()) != nullptr) {
    context_.holds->want_split(index_.segment(), index_.shape());
    context_.scheduler.notify(context_.holds->split_topic());
  }
  co_return Step::kHeld;
}

Result<void> OperationRunner::derive_value(const Sink& old_value) {
  if (old_value.out_of_memory) return fail(cannot_allocate());
  Write write = Write::of(*op_);
  if (run_options_->copy != RunOptions::Copy::kNo) write.verb = Verb::kMove;
  const EntryHeader* const entry = derives() && present() ? &index_.entry() : nullptr;
  // A value too long to be delivered is no number.
  if (write.verb == Verb::kIncrement && !index_.delivered()) derived_.clear();
  return mutation_of(write, entry, derived_, context_.random.next(), Scheme(), derived_)
      .map([this](const Mutation& mutation) { mutation_ = mutation; });
}

/// Finds a cell and writes the entry to it. Ends with kDone but no cell if the write is refused.
Task<Step> OperationRunner::obtain_cell(NodeConnection& home) {
  const bool stays = run_options_->copy == RunOptions::Copy::kWithinNode;
  const unsigned first = stays ? run_options_->node : preferred_holder(home).number();
  Error error(Errc::kPeerLost, "unavailable: no node can take the value now");
  std::bitset<kMaxNodes> tried;
  bool at_lease_limit = false;
  // The preferred node, the home, and then the rest.
  for (unsigned turn = 0; turn < (stays ? 1 : context_.nodes() + 1) && !cell_; ++turn) {
    const auto node =
        turn == 0 ? first : static_cast<unsigned>((home.number() + turn - 1) % context_.nodes());
    NodeConnection* const holder = cluster_.link(node);
    if (holder == nullptr || tried[node]) continue;
    tried.set(node);
    const Pin pin = holder->pin();
    if (!home.knows(*holder)) co_await home.refresh_views(group_, context_);
    if (!home.knows(*holder)) continue;
    Result<Cell> cell = co_await holder->allocator().obtain(group_, class_needed());
    if (cell) {
      cell_ = std::move(*cell);
    } else if (cell.error().code() == Errc::kWouldBlock) {
      at_lease_limit = true;
      if (holder == &home) break;
    } else if (error.code() != Errc::kNoMemory) {
      error = cell.error();
    }
    if (!cell) holder->full_until = context_.scheduler.now() + kFullNodeBackoff;
  }
  if (!cell_ && at_lease_limit) co_return Step::kAskHome;
  if (!cell_) co_return home.open() ? refuse(error) : Step::kRetry;
  const bool known = home.knows(cell_.link());  // The view may have changed while we waited.
  stage(home);
  const bool answered = co_await group_.wait();
  if (!known) cell_.reset();
  co_return answered&& known ? Step::kDone : Step::kRetry;
}

void OperationRunner::stage(NodeConnection& home) {
  NodeConnection& holder = cell_.link();
  const EntryHeader header = mutation_.header(op_->key, hash_, cell_.stamp());
  head_.resize(header.head_bytes());
  put_bytes(put_bytes(head_.data(), encode(header)), bytes_of(op_->key));
  cell_.set_epoch(home.view(holder.number()).epoch());
  if (mutation_.outcome.expiry != kNever) cell_.note_expiry();

  const std::uint64_t offset = holder.layout().entry_offset(cell_.place());
  holder.write(group_, holder.layout().side_offset(cell_.place()),
               Bytes(head_).subspan(offsetof(EntryHeader, stamp), sizeof header.stamp));
  holder.write(group_, offset, head_);
  if (!mutation_.value.empty()) {
    holder.write(group_, offset + head_.size(), bytes_of(mutation_.value));
  }
  // An adapter may acknowledge a write before it is in memory, but cannot answer a read until then.
  if (&holder != &home && holder.one_sided && !holder.mapped) {
    holder.read(group_, offset, storage_of(read_back_));
  }
}

Step OperationRunner::finish_write(bool answered) {
  if (!answered) {
    cluster_.hold_in_doubt(index_.home().number(), std::move(cell_));
    return refuse(unknown_outcome());
  }
  if (!index_.finish_commit()) return Step::kRetry;
  cell_.disown();
  if (cell_ && run_options_->stamp == 0) cell_.link().uses().note_key(hash_);
  // If more has been lost meanwhile, that may include this very value.
  if (losses_seen_ && *losses_seen_ == context_.losses->total()) [[unlikely]] {
    context_.losses->note_overwritten(index_.slots(), index_.home().layout().index.ways, hash_);
  }
  op_->result = op_->verb == Verb::kErase ? Outcome{} : mutation_.outcome;
  return Step::kDone;
}

}  // namespace nessie::internal
