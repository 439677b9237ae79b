#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "rbmq/common/authorizer.h"
#include "rbmq/kafka/context.h"
#include "rbmq/kafka/messages.h"

namespace rbmq::internal::kafka {

class Connection;

/// The work of a request that does more than wait for callbacks.
class Task {
 public:
  virtual ~Task() = default;

  /// Finishes with the request's bytes, if they still lie in the connection's input. After false it
  /// is called again, and no later request begins meanwhile.
  [[nodiscard]] virtual bool take_input(bool /*expired*/) { return true; }
  /// Returns true once the response is complete. It runs when every earlier call of the connection
  /// has been answered, and again after each `Call::wake` and at the deadline.
  [[nodiscard]] virtual bool advance(bool expired) = 0;
};

/// One request, from its arrival until its response is written. Its connection owns it.
///
/// A handler fills in the response, which is sent as it stands once nothing is awaited, or at the
/// deadline. So whatever waits first writes the error that is to be sent then. Anything that the
/// response points to must last as long, unless the handler calls `reply` itself.
class Call {
 public:
  Call(Context& context, Connection& connection, Time now);
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  [[nodiscard]] Context& context() const { return context_; }
  [[nodiscard]] Connection& connection() const { return connection_; }
  [[nodiscard]] Arena& arena() { return arena_; }
  [[nodiscard]] Version version() const { return header_.version; }
  [[nodiscard]] Text client_id() const { return header_.client_id.value_or(Text()); }

  /// Reads `frame`, and runs `handler` on it. Returns false if it is malformed.
  template <class Kind>
  [[nodiscard]] bool start(Bytes frame, void (*handler)(Call&, const typename Kind::Request&,
                                                        typename Kind::Response&)) {
    Codec codec(frame, arena_);
    read_header(codec, Kind::kApi);
    auto& request = arena_.make<typename Kind::Request>();
    if (codec(request).failed()) return false;
    auto& response = arena_.make<typename Kind::Response>();
    response_ = &response;
    encode_ = [](Codec& to, void* from) { to(*static_cast<typename Kind::Response*>(from)); };
    handler(*this, request, response);
    return true;
  }

  // For handlers.

  /// A handler checks rights before it looks a name up, so that a refusal does not tell what
  /// exists.
  [[nodiscard]] Authorizer authorizer() const;
  /// Errors: kTopicAuthorizationFailed.
  [[nodiscard]] Outcome<void> check_topic(Right right, Text topic) const {
    return as_outcome(authorizer().check_topic(right, topic));
  }
  [[nodiscard]] Outcome<void> check_sees_topic(Text topic) const {
    return as_outcome(authorizer().check_sees_topic(topic));
  }
  /// Errors: kGroupAuthorizationFailed.
  [[nodiscard]] Outcome<void> check_group(Right right, Text group) const {
    return as_outcome(authorizer().check_group(right, group), Code::kGroupAuthorizationFailed);
  }
  [[nodiscard]] Outcome<void> check_sees_group(Text group, Right wanted = Right::kRead) const {
    return as_outcome(authorizer().check_sees_group(group, wanted),
                      Code::kGroupAuthorizationFailed);
  }

  /// Gives a response the topics of its request, each with room for as many partitions.
  template <class Answer, class Wanted>
  [[nodiscard]] List<ByTopic<Answer>> mirror(const List<ByTopic<Wanted>>& topics) {
    const auto answers = arena_.list<ByTopic<Answer>>(topics.size());
    for (std::size_t i = 0; i < topics.size(); ++i) {
      answers[i] = {topics[i].name, arena_.list<Answer>(topics[i].partitions.size())};
    }
    return answers;
  }
  /// Puts a refusal into a part of the response that has an `error` and a `message`.
  template <class Answer>
  void refuse(Answer& answer, const Refusal& why) {
    answer.error = why.code;
    answer.message = why.message.empty() ? NullableText() : arena_.copy(why.message);
  }

  /// Wraps a callback that the response must wait for. What is returned for it goes to `hold`.
  template <class Callback>
  [[nodiscard]] auto then(Callback callback) {
    ++awaited_;
    return [this, callback](const auto& result) {
      callback(result);
      --awaited_;
      wake();
    };
  }
  void hold(Pending pending) { pending_.push_back(std::move(pending)); }
  /// Runs `step` on each number below `count`, so that only a few are awaited at a time.
  void in_steps(std::size_t count, std::function<void(std::size_t)> step);
  void set_task(std::unique_ptr<Task> task, std::size_t task_bytes);

  /// Has the call looked at again after this poll.
  void wake();
  /// The same whenever its connection is next flushed.
  void stay_awake() { awake_ = true; }
  void set_timeout(Duration timeout);
  /// Makes it expire as soon as the client stops sending, or the broker drains.
  void set_long_poll() { is_long_poll_ = true; }

  /// Writes the response now. No earlier call may be open. `slices` fill the gaps of its records.
  void reply(std::span<const log::Slice> slices = {});
  /// Ends it with no response.
  void skip_reply() { answered_ = true; }

  // For the connection.

  [[nodiscard]] Time deadline() const { return deadline_; }
  void expire() { deadline_ = {}; }
  [[nodiscard]] std::size_t held_bytes() const { return held_bytes_; }
  /// Fixes `held_bytes`, and returns it.
  std::size_t measure();
  [[nodiscard]] bool take_input(Time now) { return !task_ || task_->take_input(now >= deadline_); }
  /// Returns true once it has been answered.
  [[nodiscard]] bool advance(Time now, bool input_has_ended);

 private:
  void read_header(Codec& codec, const Api& api);

  Context& context_;
  Connection& connection_;
  Arena arena_;
  RequestHeader header_;
  bool is_flexible_ = false;
  void* response_ = nullptr;
  void (*encode_)(Codec&, void*) = nullptr;

  Time deadline_;
  bool is_long_poll_ = false;
  bool awake_ = true;
  bool answered_ = false;
  std::size_t held_bytes_ = 0;
  std::size_t awaited_ = 0;
  std::size_t next_step_ = 0;
  std::size_t steps_ = 0;
  std::function<void(std::size_t)> step_;
  std::vector<Pending> pending_;
  std::unique_ptr<Task> task_;
};

}  // namespace rbmq::internal::kafka
