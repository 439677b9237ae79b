#include "rbmq/admin/caller.h"

#include "rbmq/common/service.h"

namespace rbmq::internal::admin {

Caller::Caller(Worker& worker, std::string address, const rocketnet::NetworkOptions& network,
               Duration retry_for)
    : worker_(worker),
      address_(std::move(address)),
      connect_{network, std::string(kTopicAdminTag), retry_for},
      deadline_(worker, [this] {
        on_closed({Errc::kTimeout, "the broker did not answer in time"});
      }) {}

void Caller::connect(Duration timeout, Done done) {
  done_ = std::move(done);
  deadline_.start(timeout);
  dial();
}

void Caller::call(MessageType type, const Request& request, Duration timeout, Done done) {
  unsent_.emplace(type, pack(request));
  if (!link_) return connect(timeout, std::move(done));
  done_ = std::move(done);
  deadline_.start(timeout);
  send_request();
}

void Caller::dial() {
  dialing_ = MessageLink::dial(worker_, address_, connect_, {.max_payload_bytes = kMaxReplyBytes},
                               [this](MessageLink::Dialed link) {
                                 if (!link) return on_closed(link.error());
                                 link_ = std::move(*link);
                                 link_->set_handler(*this);
                                 unsent_ ? send_request() : finish(Bytes());
                               });
}

void Caller::send_request() {
  const auto [type, payload] = std::exchange(unsent_, {}).value();
  link_->send(static_cast<std::uint16_t>(type), {}, rocketnet::bytes_of(payload));
}

void Caller::finish(Result<Bytes> outcome) {
  deadline_.cancel();
  if (done_) std::exchange(done_, nullptr)(std::move(outcome));
}

void Caller::on_message(std::uint16_t type, Bytes head, Bytes payload) {
  finish(read_reply(type, head, payload).map_error(to_error));
}

void Caller::on_closed(const Error& why) {
  dialing_ = {};
  link_.reset();
  unsent_.reset();
  finish(fail(why));
}

}  // namespace rbmq::internal::admin
