#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <string>

#include "common/measure.h"

namespace rocket::bench {

/// HTTP clients of a `Library`, all on one thread. Every byte that they receive is checked.
class Audience {
 public:
  /// Is given how long the request took, and whether it was complete within its time limit.
  using Done = std::function<void(Duration took, bool in_time)>;

  explicit Audience(std::string url);
  Audience(const Audience&) = delete;
  Audience& operator=(const Audience&) = delete;
  ~Audience();

  void request(std::uint64_t file, std::uint64_t offset, std::uint64_t length, Duration limit,
               Done done);
  void at(Clock::time_point when, std::function<void()> task);

  /// Throws on any failure but lateness.
  void run_until(const std::function<bool()>& over);

  [[nodiscard]] std::uint64_t received() const { return received_; }

 private:
  struct Transfer {
    Audience* audience;
    void* handle;
    std::uint64_t file;
    std::uint64_t next;
    std::uint64_t end;
    Done done;
    Clock::time_point started = Clock::now();
  };

  static std::size_t receive(char* data, std::size_t, std::size_t length, void* context);
  void finish(void* handle, int result);

  std::string url_;
  void* multi_;
  std::list<Transfer> transfers_;
  std::multimap<Clock::time_point, std::function<void()>> tasks_;
  std::uint64_t received_ = 0;
};

}  // namespace rocket::bench
