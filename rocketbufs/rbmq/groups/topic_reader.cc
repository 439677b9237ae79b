#include "rbmq/groups/topic_reader.h"

#include <fmt/core.h>

namespace rbmq::internal::groups {

Pending find_offsets(QueueContext& context, std::string topic, StartPosition from,
                     std::function<void(Outcome<std::vector<Offset>>)> done) {
  using Done = decltype(done);
  struct Search {
    Search(QueueContext& context, Done callback)
        : observer([this] { task.schedule(); }),
          task(context.worker, [this, callback = std::move(callback)] {
            if (!engine || (engine->status() && !engine->ready())) return;
            const auto ended = std::move(engine);
            if (ended->status()) return callback(ended->positions());
            const Error& why = ended->status().error();
            callback(refuse(
                why.code() == Errc::kNotFound ? Code::kOffsetOutOfRange : Code::kLeaderNotAvailable,
                std::string(why.message())));
          }) {}

    std::unique_ptr<native::ConsumerEngine> engine;
    Observer observer;
    SharedDeferred task;
  };

  native::ClientSetup setup = context.self;
  setup.give_up_after = std::chrono::seconds(10);
  const auto search = std::make_shared<Search>(context, std::move(done));
  search->engine = native::ConsumerEngine::open(context.worker, std::move(setup), std::move(topic),
                                                {.from = from, .read_ahead_bytes = 128 * kKiB});
  search->observer.observe(search->engine->changed());
  search->task.schedule();
  return search;
}

TopicReader::TopicReader(QueueContext& context, const DurableGroup& group, SharedDeferred& task)
    : context_(context),
      group_(group),
      observer_([&task] { task.schedule(); }),
      pause_(context.worker, [&task] { task.schedule(); }) {}

native::ConsumerEngine* TopicReader::engine() {
  if (!engine_ || engine_->status()) return engine_.get();
  if (const Time now = context_.worker.now(); now >= next_warning_) {
    next_warning_ = now + std::chrono::minutes(1);
    group_.log(rocketnet::LogLevel::kWarning,
               fmt::format("cannot read the topic, and goes on trying: {}",
                           engine_->status().error().message()));
  }
  engine_.reset();
  has_failed_ = true;
  pause_.start(std::chrono::seconds(1));
  return nullptr;
}

native::ConsumerEngine& TopicReader::open(const native::ConsumerEngine::Options& options) {
  native::ClientSetup setup = context_.self;
  setup.give_up_after = Duration::max();
  engine_ =
      native::ConsumerEngine::open(context_.worker, std::move(setup), group_.info().topic, options);
  observer_.observe(engine_->changed());
  return *engine_;
}

}  // namespace rbmq::internal::groups
