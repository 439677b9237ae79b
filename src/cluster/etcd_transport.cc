#include "cluster/etcd_transport.h"

#include <curl/curl.h>
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <optional>
#include <vector>

#include "base/check.h"
#include "base/reloadable.h"
#include "base/text.h"
#include "rocketnet/log.h"
#include "security/tls_context.h"

namespace rocketnet::cluster {
namespace {

using internal::PemIdentity;
using internal::Reloadable;
using Time = Clock::time_point;

constexpr std::size_t kMaxReplyBytes = 4 * kMiB;
/// A tenth of the least time for which one read lets a node serve.
constexpr Duration kTryNextAfter = std::chrono::milliseconds(100);

std::size_t collect(char* bytes, std::size_t, std::size_t count, void* into) {
  auto& reply = *static_cast<std::string*>(into);
  if (reply.size() + count > kMaxReplyBytes) return 0;
  reply.append(bytes, count);
  return count;
}

/// Takes "HOST:PORT" for a URL, as etcd's own tools do.
Result<std::string> base_url(std::string_view typed, bool wants_tls) {
  std::string url = internal::folded(typed);
  if (url.find("://") == std::string::npos) url.insert(0, wants_tls ? "https://" : "http://");
  if (wants_tls && url.starts_with("http://")) {
    return fail(Errc::kInvalidArgument, "--etcd-ca, --etcd-cert and --etcd-key do nothing for " +
                                            quote(typed) + "; write https://");
  }
  const std::size_t host = url.find("://") + 3;
  while (url.size() > host && url.ends_with('/')) url.pop_back();
  const std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> parsed(curl_url(), curl_url_cleanup);
  if ((url.starts_with("http://") || url.starts_with("https://")) &&
      url.find_first_of("/@?#", host) == std::string::npos &&
      curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0) == CURLUE_OK) {
    return url;
  }
  return fail(Errc::kInvalidArgument,
              "--etcd takes http://HOST:PORT or https://HOST:PORT, not " + quote(typed));
}

void set_blob(CURL* curl, CURLoption option, std::string text) {
  curl_blob blob{text.data(), text.size(), CURL_BLOB_COPY};
  curl_easy_setopt(curl, option, &blob);
}

class CurlTransport final : public EtcdTransport {
 public:
  explicit CurlTransport(Duration timeout) : timeout_(timeout) { ROCKET_CHECK(multi_ != nullptr); }

  Result<void> load_files(const EtcdOptions& options) {
    if (!options.ca.empty()) {
      auto loaded = Reloadable<std::string>::create(
          [path = options.ca] { return internal::load_authorities(path, "--etcd-ca"); });
      if (!loaded) return fail(loaded.error());
      authorities_ = *loaded;
    }
    if (options.cert.empty() && options.key.empty()) return {};
    return Reloadable<PemIdentity>::create([cert = options.cert, key = options.key] {
             return internal::load_identity(cert, key, "--etcd");
           })
        .map([this](auto loaded) { identity_ = std::move(loaded); });
  }

  void add_endpoint(std::string url) {
    Endpoint& endpoint = *endpoints_.emplace_back(std::make_unique<Endpoint>());
    endpoint.url = std::move(url);
    CURL* const curl = endpoint.curl.get();
    ROCKET_CHECK(curl != nullptr);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_PROXY, "");  // $http_proxy is meant for the way out.
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, collect);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &endpoint.reply);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, endpoint.error_text.data());
    if (!authorities_) return;
    // Otherwise the system's authorities would be trusted as well.
    curl_easy_setopt(curl, CURLOPT_CAINFO, nullptr);
    curl_easy_setopt(curl, CURLOPT_CAPATH, nullptr);
  }

  Result<void> post(std::string_view method, const std::string& body,
                    const Accept& accept) override {
    Result<void> outcome = race(method, body, accept);
    for (const auto& endpoint : endpoints_) {
      curl_multi_remove_handle(multi_.get(), endpoint->curl.get());
    }
    if (!outcome) preferred_ = (preferred_ + 1) % endpoints_.size();
    return outcome;
  }

 private:
  struct Endpoint {
    std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> curl{curl_easy_init(), curl_easy_cleanup};
    std::string url;
    std::string reply;
    std::array<char, CURL_ERROR_SIZE> error_text{};
  };

  Result<void> race(std::string_view method, const std::string& body, const Accept& accept) {
    const Time deadline = Clock::now() + timeout_;
    std::size_t started = 0;
    std::size_t failed = 0;
    std::optional<Error> error;
    for (Time start_at{}; failed < endpoints_.size() && Clock::now() < deadline;) {
      if (started < endpoints_.size() && Clock::now() >= start_at) {
        start(*endpoints_[(preferred_ + started++) % endpoints_.size()], method, body);
        start_at = Clock::now() + kTryNextAfter;
      }
      int count = 0;
      curl_multi_perform(multi_.get(), &count);
      const CURLMsg* const done = curl_multi_info_read(multi_.get(), &count);
      if (done == nullptr) {
        const Time until = started < endpoints_.size() ? std::min(start_at, deadline) : deadline;
        const auto wait = std::chrono::ceil<std::chrono::milliseconds>(until - Clock::now());
        curl_multi_poll(multi_.get(), nullptr, 0, std::max(0, static_cast<int>(wait.count())),
                        nullptr);
        continue;
      }
      const auto ended = std::ranges::find(endpoints_, done->easy_handle,
                                           [](const auto& one) { return one->curl.get(); });
      const Result<void> judged = judge(**ended, done->data.result, accept);
      if (judged) {
        preferred_ = static_cast<std::size_t>(ended - endpoints_.begin());
        return {};
      }
      // A member that answered wrongly says more than one that is down.
      if (!error || error->code() == Errc::kRefused) {
        error = judged.error().within("etcd at " + (*ended)->url);
      }
      ++failed;
      start_at = {};
    }
    if (failed == endpoints_.size()) return fail(*error);
    return fail(Errc::kRefused, "etcd at " + endpoints_[preferred_]->url +
                                    ": no answer came in time; check that it is running");
  }

  void start(Endpoint& endpoint, std::string_view method, const std::string& body) {
    CURL* const curl = endpoint.curl.get();
    endpoint.reply.clear();
    endpoint.error_text[0] = '\0';
    curl_easy_setopt(curl, CURLOPT_URL, fmt::format("{}/v3/{}", endpoint.url, method).c_str());
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, body.c_str());
    if (authorities_) set_blob(curl, CURLOPT_CAINFO_BLOB, authorities_->get());
    if (identity_) {
      PemIdentity identity = identity_->get();
      set_blob(curl, CURLOPT_SSLCERT_BLOB, std::move(identity.certificate));
      set_blob(curl, CURLOPT_SSLKEY_BLOB, std::move(identity.key));
    }
    curl_multi_add_handle(multi_.get(), curl);
  }

  static Result<void> judge(const Endpoint& endpoint, CURLcode code, const Accept& accept) {
    if (code == CURLE_OK) {
      long status = 0;
      curl_easy_getinfo(endpoint.curl.get(), CURLINFO_RESPONSE_CODE, &status);
      return accept(status, endpoint.reply);
    }
    const std::string why =
        endpoint.error_text[0] != '\0' ? endpoint.error_text.data() : curl_easy_strerror(code);
    const bool tls = code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CERTPROBLEM ||
                     code == CURLE_SSL_CACERT_BADFILE;
    if (tls) return fail(Errc::kDenied, why + "; check --etcd-ca, --etcd-cert and --etcd-key");
    return fail(Errc::kRefused, why + "; check that it is running");
  }

  const Duration timeout_;
  std::shared_ptr<Reloadable<std::string>> authorities_;
  std::shared_ptr<Reloadable<PemIdentity>> identity_;
  std::unique_ptr<CURLM, decltype(&curl_multi_cleanup)> multi_{curl_multi_init(),
                                                               curl_multi_cleanup};
  std::vector<std::unique_ptr<Endpoint>> endpoints_;
  std::size_t preferred_ = 0;  ///< The one that answered last.
};

}  // namespace

Result<std::unique_ptr<EtcdTransport>> EtcdTransport::open(const EtcdOptions& options) {
  static const CURLcode initialised = curl_global_init(CURL_GLOBAL_DEFAULT);
  ROCKET_CHECK(initialised == CURLE_OK);
  if (options.urls.empty()) return fail(Errc::kInvalidArgument, "--etcd needs a URL");
  const bool wants_tls = !options.ca.empty() || !options.cert.empty() || !options.key.empty();
  auto transport = std::make_unique<CurlTransport>(options.timeout);
  if (auto loaded = transport->load_files(options); !loaded) return fail(loaded.error());
  for (const std::string& typed : options.urls) {
    const Result<std::string> url = base_url(typed, wants_tls);
    if (!url) return fail(url.error());
    transport->add_endpoint(*url);
  }
  return transport;
}

}  // namespace rocketnet::cluster
