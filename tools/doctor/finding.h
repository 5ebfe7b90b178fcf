// One line of `tierfs doctor`.
#pragma once

#include <string>

namespace tierfs {

struct Finding {
  enum Verdict {
    kOk,
    kAbsent,  // An optional part.
    kWarning,
    kFailed,
  };

  Verdict verdict;
  std::string subject;
  std::string text;  // This and the next are already printable.
  std::string fix;
};

}  // namespace tierfs
