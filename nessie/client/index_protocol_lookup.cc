// The steps of the index protocol that find a key and read its value.

#include <bit>

#include "client/index_protocol.h"
#include "client/losses.h"

namespace nessie::internal {
namespace {

// Up to these sizes, fetching a whole cell and copying its value out costs less than a second read.
constexpr std::size_t kWholeMappedBytes = 1 * kKiB;
constexpr std::size_t kWholeRemoteBytes = 8 * kKiB;

unsigned first_of(unsigned ways) { return static_cast<unsigned>(std::countr_zero(ways)); }

}  // namespace

Task<Step> IndexProtocol::lookup(Intent intent, const Sink* sink) {
  const bool writing = intent == Intent::kWrite;
  const bool cacheable = !writing && sink != nullptr && context_.cache != nullptr;
  begun_ = context_.scheduler.now();
  queue_reads(all_ways());
  bool answered = co_await group_.wait();
  if (!answered) co_return Step::kRetry;
  pick_candidates();
  if (cacheable && served_from_cache(*sink)) co_return Step::kDone;

  if (candidates_ != 0 && (!writing || held_ == 0)) {
    // A lone candidate is the target if it is the key, and the commit will compare that one.
    const Ways confirmed =
        !writing ? 0 : all_ways() & ~(std::has_single_bit(candidates_) ? candidates_ : 0);
    queue_entry_reads(sink != nullptr);
    if (intent == Intent::kRead && sink != nullptr &&
        ways_[first_of(candidates_)].holder->last_value_bytes != 0) {
      queue_guessed_value(*sink);
    }
    queue_reads(confirmed);
    answered = co_await group_.wait();
    if (!answered || !unchanged(confirmed)) co_return Step::kRetry;
    identify();
  }
  if ((held_ | unreadable_) != 0 && (writing || !found())) {
    Task<Step> resolving = held_ != 0 ? resolve_held() : resolve_unreadable(first_of(unreadable_));
    const Step step = co_await std::move(resolving);
    co_return step;
  }
  if (!found()) co_return Step::kDone;

  const bool declined = intent == Intent::kReadIfHome && ways_[committed()].holder != home_;
  if (sink != nullptr && !declined && queue_value_read(*sink)) {
    answered = co_await group_.wait();
    if (!answered) co_return Step::kRetry;
  }
  if (late()) {
    // The entries may have been recycled under us, unless their slots still point to them.
    const Ways confirmed = writing ? all_ways() : 1U << committed();
    ++context_.statistics.late_reads;
    queue_reads(confirmed);
    answered = co_await group_.wait();
    if (!answered || !unchanged(confirmed)) co_return Step::kRetry;
  }
  co_return !delivered_ || accept_value(cacheable) ? Step::kDone : Step::kRetry;
}

void IndexProtocol::pick_candidates() {
  candidates_ = unreadable_ = held_ = 0;
  live_ = moving_ = kNoWay;
  delivered_ = from_cache_ = false;
  guessed_bytes_ = 0;
  for (unsigned number = 0; number < home_->layout().index.ways; ++number) {
    Way& way = ways_[number];
    way.word = way.seen;
    if (!way.word.points()) {
      if (may_hold_key(number)) held_ |= 1U << number;
      continue;
    }
    if (way.word.filter() != slots_.filter && context_.options.filter_bits) continue;
    way.holder = cluster_.holder(*home_, way.word);
    if (way.holder != nullptr) way.pin = way.holder->pin();
    (way.holder != nullptr ? candidates_ : unreadable_) |= 1U << number;
  }
  pinned_ |= candidates_;
}

/// For a slot that is EMPTY or HELD.
bool IndexProtocol::may_hold_key(unsigned way) const {
  const Slot word = ways_[way].word;
  if (word.empty()) {
    // A split writes every slot of a new segment, so zeros there are memory that is out of use.
    return word.bits == 0 && segment_ >= home_->layout().index.min_segments() &&
           !context_.owners_write();
  }
  if (word.is_held_for_all()) return true;
  if (word.filter() != slots_.filter) return false;
  const Holds* const holds = context_.holds_of(home_->number());
  const KeyHold* const hold = holds != nullptr ? holds->find(slots_.at[way], word) : nullptr;
  return hold == nullptr || hold->key == key_;
}

/// The segment may be one that has been merged away, which is held for ever.
Task<Step> IndexProtocol::resolve_held() {
  queue_header_reads();
  const bool answered = co_await group_.wait();
  co_return answered&& segment_confirmed() ? Step::kHeld : Step::kRetry;
}

Cache::Observation IndexProtocol::observation(unsigned way, Time when) const {
  return {home_->info().incarnation, slots_.at[way], ways_[way].word, when};
}

bool IndexProtocol::served_from_cache(const Sink& sink) {
  for (Ways rest = candidates_; rest != 0; rest &= rest - 1) {
    const unsigned way = first_of(rest);
    if (ways_[way].holder->mapped) continue;
    const auto header =
        context_.cache->find_by_word(hash_, key_, observation(way, context_.scheduler.now()), sink);
    if (!header) continue;
    entry_ = *header;
    live_ = way;
    delivered_ = true;
    ++context_.statistics.cache_hits;
    return true;
  }
  return false;
}

void IndexProtocol::queue_entry_reads(bool with_value) {
  for (Ways rest = candidates_; rest != 0; rest &= rest - 1) {
    Way& way = ways_[first_of(rest)];
    const CellAddress place = way.word.place();
    std::size_t bytes = place.shape().cell_bytes;
    const bool small = bytes <= (way.holder->mapped ? kWholeMappedBytes : kWholeRemoteBytes);
    if (context_.options.multiple_reads && !(with_value && small)) {
      bytes = std::min(bytes, sizeof(EntryHeader) + key_.size());
    }
    if (way.storage.size() < bytes) way.storage.resize(bytes);
    way.fetched = {way.storage.data(), bytes};
    way.holder->read(group_, way.holder->layout().entry_offset(place), {way.storage.data(), bytes});
  }
}

// Where the filter bits leave one candidate it is nearly always the key. So if its class is that of
// the last value found on its node, that much of it is read along with its head.
void IndexProtocol::queue_guessed_value(const Sink& sink) {
  const Way& way = ways_[first_of(candidates_)];
  NodeConnection& holder = *way.holder;
  if (!std::has_single_bit(candidates_) || !context_.options.filter_bits) return;
  const CellAddress place = way.word.place();
  const std::size_t head_bytes = sizeof(EntryHeader) + key_.size();
  if (way.fetched.size() > head_bytes ||
      &size_class(class_for(head_bytes + holder.last_value_bytes)) != &place.shape() ||
      (context_.cache != nullptr && context_.cache->holds(hash_))) {
    return;
  }
  if (const auto room = sink.reserve(std::exchange(holder.last_value_bytes, 0))) {
    guessed_bytes_ = room->size();
    holder.read(group_, holder.layout().entry_offset(place) + head_bytes, *room);
  }
}

void IndexProtocol::identify() {
  for (Ways rest = candidates_; rest != 0; rest &= rest - 1) {
    const Way& way = ways_[first_of(rest)];
    EntryHeader header;
    put_bytes(storage_of(header).data(), way.fetched.first(sizeof header));
    if (header.key_bytes != key_.size() || !header.fits(way.word.place().shape().cell_bytes) ||
        text_of(way.fetched.subspan(sizeof(EntryHeader), key_.size())) != key_) {
      continue;
    }
    (way.word.state() == SlotState::kLive ? live_ : moving_) = first_of(rest);
    if (committed() == first_of(rest)) entry_ = header;
  }
}

/// Gets the value into `sink`, and returns whether that takes another round.
bool IndexProtocol::queue_value_read(const Sink& sink) {
  const Way& way = ways_[committed()];
  const auto room = sink.reserve(entry_.value_bytes);
  if (!room) return false;
  value_ = *room;
  delivered_ = true;
  if (way.fetched.size() >= entry_.entry_bytes()) {
    put_bytes(room->data(), way.fetched.subspan(entry_.head_bytes(), entry_.value_bytes));
    return false;
  }
  if (!way.holder->mapped) way.holder->last_value_bytes = room->size();
  if (guessed_bytes_ >= room->size()) return false;
  from_cache_ = !way.holder->mapped && context_.cache != nullptr &&
                context_.cache->find_by_stamp(hash_, key_, entry_.stamp, sink);
  if (from_cache_) {
    ++context_.statistics.cache_hits;
    return false;
  }
  const std::uint64_t offset = way.holder->layout().entry_offset(way.word.place());
  way.holder->read(group_, offset + entry_.head_bytes() + guessed_bytes_,
                   room->subspan(guessed_bytes_));
  return true;
}

bool IndexProtocol::late() {
  if (context_.hooks.fault == InjectedFault::kNoLateCheck) [[unlikely]] {
    return false;
  }
  const Duration taken = context_.scheduler.now() - begun_;
  for (Ways rest = candidates_; rest != 0; rest &= rest - 1) {
    if (taken >= ways_[first_of(rest)].holder->grace()) return true;
  }
  return false;
}

// The protocol alone makes the value whole. The checksum is for a network that breaks its promises.
bool IndexProtocol::accept_value(bool cacheable) {
  if (ways_[committed()].holder->mapped) return true;
  const bool checked = !from_cache_ && context_.hooks.checksums;
  if (checked && checksum_of(entry_, hash_, value_) != entry_.checksum) return false;
  if (cacheable)
    context_.cache->store(hash_, key_, observation(committed(), begun_), entry_, value_);
  return true;
}

/// Handles a slot that may hold the key, but points to a node that is not connected, or no longer
/// exists.
Task<Step> IndexProtocol::resolve_unreadable(unsigned way) {
  const Slot word = ways_[way].word;
  const unsigned node = context_.format.node(word);
  View view;
  if (node < context_.nodes()) {
    home_->read(group_, Layout::view_offset(node), storage_of(view));
    const bool answered = co_await group_.wait();
    if (!answered) co_return Step::kRetry;
    home_->view(node) = view;
  }
  if (view.incarnation() != 0 && view.epoch() == word.epoch()) {
    const Result<NodeConnection*> holder = co_await cluster_.reach(group_, node);
    if (!holder) error_ = holder.error();
    co_return holder ? Step::kRetry : Step::kFailed;
  }
  // The value is lost only once the pointer has gone: a writer that read the entry before its
  // node died could otherwise still replace it. The home alone removes it, and keeps a record.
  Losses* const losses = context_.losses_of(home_->number());
  if (losses == nullptr) co_return Step::kAskHome;
  losses->note_lost_value(slots_.at[way], word.filter());
  co_await swap(way, Slot::vacant(context_.random.next()));
  co_return Step::kRetry;
}

}  // namespace nessie::internal
