// Errors are returned values: one type carries the errno, the operation and the path.
#pragma once

#include <cerrno>
#include <string>
#include <tl/expected.hpp>
#include <utility>

namespace tierfs {

struct Error {
  int code = 0;           // An errno, or 0 when `operation` is the whole message.
  std::string operation;  // A verb that reads well after "cannot".
  std::string path;
  std::string explanation;  // If set, it is the message.

  // "cannot write model/a.pt: No space left on device"
  std::string Message() const;
};

template <typename T>
using Result = tl::expected<T, Error>;
using Status = Result<void>;

inline tl::unexpected<Error> Fail(Error error) { return tl::unexpected(std::move(error)); }
inline tl::unexpected<Error> Fail(int code, std::string operation = {}, std::string path = {}) {
  return Fail(Error{code, std::move(operation), std::move(path)});
}
// Call it right after the system call that failed.
inline tl::unexpected<Error> FailErrno(const char* operation, const std::string& path = {}) {
  const int code = errno;
  return Fail(code, operation, path);
}
// A refusal that no errno describes.
inline tl::unexpected<Error> Refuse(std::string message) { return Fail(0, std::move(message)); }

template <typename T>
bool FailedWith(const Result<T>& result, int code) {
  return !result && result.error().code == code;
}

// Whether the path, or a folder on the way to it, does not exist.
template <typename T>
bool IsMissing(const Result<T>& result) {
  return FailedWith(result, ENOENT) || FailedWith(result, ENOTDIR) || FailedWith(result, ELOOP);
}

template <typename T>
bool IsDiskFull(const Result<T>& result) {
  return FailedWith(result, ENOSPC) || FailedWith(result, EDQUOT);
}

// Whether the disk objects to this file or name, so that trying again would not help.
template <typename T>
bool IsRefused(const Result<T>& result) {
  for (const int code : {EPERM, EACCES, EINVAL, EXDEV, EBUSY, ENAMETOOLONG, EILSEQ}) {
    if (FailedWith(result, code)) return true;
  }
  return false;
}

}  // namespace tierfs

// Returns the error of a Status or Result from the enclosing function.
#define TRY(expression)                                \
  do {                                                 \
    if (auto tried = (expression); !tried) {           \
      return ::tierfs::Fail(std::move(tried.error())); \
    }                                                  \
  } while (false)

// Declares `name` as the value of a Result, or returns its error.
// NOLINTBEGIN(bugprone-macro-parentheses): `name` is being declared.
#define TRY_VALUE(name, expression)                          \
  auto name##_result = (expression);                         \
  if (!name##_result) {                                      \
    return ::tierfs::Fail(std::move(name##_result.error())); \
  }                                                          \
  [[maybe_unused]] auto& name = *name##_result
// NOLINTEND(bugprone-macro-parentheses)
