#include "resilience/home/line.h"

#include "rocketnet/log.h"

namespace nessie::internal {
namespace {

constexpr Duration kDialEvery = std::chrono::milliseconds(50);
/// Generous, since a node that is really silent is replaced, and that ends the wait.
constexpr Duration kLongestAnswer = std::chrono::seconds(30);

struct Addressed {
  Message message;
  Envelope envelope;
};

}  // namespace

class Line::Socket final : public Wire {
 public:
  Socket(Line& line, rocketnet::Connection connection) : Wire(std::move(connection)), line_(line) {}

 private:
  void on_receive(const Message& message, Bytes /*key*/, Bytes body) override {
    line_.receive(message, body);
  }
  void on_close() override { line_.abandon_questions(); }

  Line& line_;
};

Line::Line(Site& site, unsigned role) : site_(site), role_(role) {}
Line::~Line() = default;

bool Line::up() const { return socket_ && socket_->open(); }

void Line::hang_up(const Error& why) {
  if (socket_) socket_->close(why);
}

void Line::tend(Time now) {
  const Role& current = site_.charter().roles[role_];
  if (current.since != holder_.since || current.holder != holder_.holder) {
    hang_up(Error(Errc::kClosed, "the node has been replaced"));
    holder_ = current;
    dialling_.reset();
    dial_at_ = {};
    warned_ = false;
  }
  if (up()) {
    socket_->flush_backlog();
  } else if (!vacant() && !dialling_ && now >= dial_at_) {
    dial_at_ = now + kDialEvery;
    socket_.reset();
    dial();
  }
}

void Line::dial() {
  dialling_ = std::make_shared<Line*>(this);
  site_.worker.connect(
      holder_.address, {.network = site_.options.network, .tag = "nessie", .retry_for = {}},
      [this, wanted = std::weak_ptr(dialling_)](Result<rocketnet::Connection> connection) {
        if (wanted.expired()) return;
        dialling_.reset();
        if (connection) {
          socket_ = std::make_unique<Socket>(*this, std::move(*connection));
          ++connections_;
        } else if (!std::exchange(warned_, true)) {
          rocketnet::log(rocketnet::LogLevel::kWarning,
                         connection.error().within("cannot reach another node").message());
        }
      });
}

void Line::send(MessageType type, std::uint32_t id, Bytes body) {
  if (!up()) return;
  const Addressed head{{.type = type, .id = id, .key_bytes = sizeof(Envelope)},
                       {.addressee = holder_.since, .term = site_.term, .shard = site_.role}};
  socket_->post(encode(head), body);
}

Task<Result<std::string>> Line::ask(MessageType type, Bytes body) {
  Answer answer;
  if (++last_id_ == 0) ++last_id_;
  const std::uint32_t id = last_id_;
  send(type, id, body);
  if (up()) socket_->connection().flush();
  if (up()) {
    questions_[id] = &answer;
    co_await site_.pause(kLongestAnswer, &answer);
    questions_.erase(id);
  }
  if (!answer) co_return fail(Errc::kPeerLost, "the node does not answer");
  co_return std::move(*answer);
}

void Line::receive(const Message& message, Bytes body) {
  if (message.type != MessageType::kReply) {
    hang_up(garbled());
  } else if (message.id == 0) {
    if (on_reply) on_reply(message);
  } else if (const auto found = questions_.find(message.id); found != questions_.end()) {
    Answer& answer = *found->second;
    if (message.error == 0) {
      answer.emplace(site_.replies.take());
      (*answer)->assign(text_of(body));
    } else {
      answer.emplace(fail(rocketnet::internal::decode_error(message.error, body)));
    }
    site_.scheduler.notify(&answer);
  }
}

void Line::abandon_questions() {
  for (const auto& [id, answer] : questions_) site_.scheduler.notify(answer);
}

}  // namespace nessie::internal
