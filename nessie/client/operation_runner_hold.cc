// How a direct node prepares a key of a transaction. Holding a key is a write whose new word is
// HELD, so it takes the same steps as an update or an insert.

#include "client/losses.h"
#include "client/operation_runner.h"

namespace nessie::internal {

Task<Step> OperationRunner::stage_for_hold(NodeConnection& home) {
  cell_.reset();
  mutation_ = run_options_->hold->mutation;
  const Step step = co_await obtain_cell(home);
  if (!cell_ || step != Step::kDone) co_return step;
  cell_.link().uses().note_key(hash_);
  run_options_->hold->cell = std::move(cell_);
  op_->result = mutation_.outcome;
  co_return Step::kDone;
}

Task<Step> OperationRunner::hold_key(NodeConnection& home) {
  index_.set_key(home, op_->key, hash_);
  losses_seen_.reset();
  const Sink* const sink = op_->verb == Verb::kGet ? &sink_ : nullptr;
  Step step = co_await index_.lookup(IndexProtocol::Intent::kWrite, sink);
  if (step != Step::kDone) co_return step;
  if (index_.moving() || !index_.has_target()) {
    step = co_await free_target();
    co_return step;
  }
  if (!index_.found()) {
    step = co_await index_.fence();
    if (step != Step::kDone) co_return step;
    if (const std::optional<Step> lost = check_for_loss()) co_return *lost;
  }
  if (present() && sink != nullptr && !index_.delivered()) co_return answer_read();

  KeyHold& hold = *run_options_->hold;
  index_.plan_hold(hold);
  hold.present = present();
  hold.losses_seen = losses_seen_;
  hold.in_transit = true;
  context_.holds->add(hold);
  SlotSwap swap{hold.slot, hold.before, hold.word};
  co_await swap_own_slots(cluster_, {&swap, 1});
  hold.in_transit = false;
  if (!swap.succeeded()) {
    context_.holds->remove(hold);
    hold.word = {};
    co_return Step::kRetry;
  }
  if (!hold.present) co_return refuse(Error(Errc::kNotFound, "no such key"));
  if (sink != nullptr) index_.holder().uses().note_key(hash_);
  op_->result = index_.entry().outcome();
  co_return Step::kDone;
}

}  // namespace nessie::internal
