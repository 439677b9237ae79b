#include "rbmq/groups/coordinator_link.h"

#include "rbmq/common/service.h"
#include "rbmq/native/topic_links.h"

namespace rbmq::internal::groups {

CoordinatorLink::CoordinatorLink(Worker& worker, native::ClientSetup setup, QueueRequest request,
                                 Duration first_timeout, Owner& owner)
    : RedialingLink(worker, setup.network, kQueueTag, {.max_payload_bytes = kMaxRecordsBytes}),
      worker_(worker),
      setup_(std::move(setup)),
      request_(std::move(request)),
      owner_(owner),
      first_call_deadline_(worker.deadline_after(setup_.first_call_for.value_or(Duration::max()))),
      start_(worker,
             [this] {
               const Outcome<void> valid = check_request(request_);
               valid ? call(kNoBroker) : give_up(to_error(valid.error()));
             }),
      deadline_(worker, [this] {
        const Error why = hindrance_.within("gave up on the group's coordinator");
        give_up({request_.known_group == 0 ? Errc::kTimeout : Errc::kPeerLost, why.message()});
      }) {
  start_.start({});
  deadline_.start(first_timeout);
}

void CoordinatorLink::close() {
  is_accepted_ = false;
  start_.cancel();
  deadline_.cancel();
  reset();
}

void CoordinatorLink::give_up(const Error& why) {
  const Error reason{why.code(), why.message()};  // It may belong to the connection.
  close();
  owner_.on_failed(reason);
}

void CoordinatorLink::call(BrokerId broker) {
  called_ = broker;
  dial(broker == kNoBroker ? setup_.address : brokers_.at(broker));
}

void CoordinatorLink::on_up() {
  has_connected_ = true;
  send(*link(), QueueMessage::kRequest, {}, rocketnet::bytes_of(encode_request(request_)));
}

void CoordinatorLink::on_down(const Error& why) {
  hindrance_ = why;
  was_redirected_ = false;
  if (std::exchange(is_accepted_, false)) {
    deadline_.start(setup_.give_up_after);
    return owner_.on_lost();
  }
  const Errc code = why.code();
  if (code == Errc::kDenied && !setup_.within_broker) return give_up(why);
  if (has_connected_) return;
  const bool is_mistake = code == Errc::kInvalidArgument || code == Errc::kDenied ||
                          code == Errc::kUnsupported || code == Errc::kProtocol;
  if (is_mistake || (setup_.first_call_for &&
                     (code != Errc::kRefused || worker_.now() >= first_call_deadline_))) {
    give_up(why);
  }
}

/// It asks each broker in turn. The first address has a turn too, since it may now lead elsewhere.
void CoordinatorLink::on_rested() {
  const auto next = brokers_.upper_bound(called_);
  call(next == brokers_.end() ? kNoBroker : next->first);
}

void CoordinatorLink::on_stalled(bool stalled) {
  // A lone broker has no successor, so waiting for it loses nothing.
  if (stalled && brokers_.size() > 1) drop({Errc::kPeerLost, "the broker has stopped answering"});
}

void CoordinatorLink::on_message(std::uint16_t type, Bytes head, Bytes payload) {
  using rocketnet::internal::take;
  const auto message = static_cast<QueueMessage>(type);
  if (message == QueueMessage::kRefused) {
    const Refusal why{take<Code>(head).value_or(Code::kUnknownServerError),
                      std::string(rocketnet::text_of(payload).substr(0, kKiB))};
    return is_retriable(why.code) ? drop(to_error(why)) : give_up(to_error(why));
  }
  if (is_accepted_) {
    if (owner_.on_session_message(message, head, payload)) return;
  } else if (message == QueueMessage::kDirectory) {
    if (on_directory(payload)) return;
  } else if (const auto value = take<std::uint64_t>(head);
             value && message == QueueMessage::kAccepted) {
    const Result<void> allowed =
        payload.empty() ? Result<void>() : owner_.check_dead_letters(rocketnet::text_of(payload));
    if (!allowed) return give_up(allowed.error());
    is_accepted_ = true;
    deadline_.cancel();
    request_.known_group = *value;
    return owner_.on_accepted(*value);
  }
  give_up({Errc::kProtocol, "the broker sent a malformed message about a queue group"});
}

bool CoordinatorLink::on_directory(Bytes payload) {
  std::optional<Directory> directory = decode_directory(payload);
  if (!directory) return false;
  if (called_ == kNoBroker || called_ == first_broker_) first_broker_ = directory->self;
  called_ = directory->self;
  brokers_.clear();
  for (const auto& [id, advertised] : directory->addresses) {
    const Result<std::string> address = id == first_broker_
                                            ? setup_.address
                                            : native::address_to_follow(setup_.address, advertised);
    if (address) {
      brokers_[id] = *address;
    } else if (id == directory->coordinator) {
      give_up(address.error());
      return true;
    }
  }
  if (directory->coordinator == directory->self) return true;
  // Two brokers may point at each other while the group moves.
  if (std::exchange(was_redirected_, true) || !brokers_.contains(directory->coordinator)) {
    drop({Errc::kRefused, "the brokers do not agree on the coordinator yet"});
  } else {
    reset();
    call(directory->coordinator);
  }
  return true;
}

}  // namespace rbmq::internal::groups
