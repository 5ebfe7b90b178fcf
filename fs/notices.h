// Notices that make the kernel wait for a lock, which a caller may hold until it has its answer.
//
// No signal ends that wait. A daemon that was killed in it could not exit, and so could get no
// successor to give the answer. Hence a child process sends them.
#pragma once

#include <string>

namespace tierfs {

// Returns once the kernel has carried it out.
void NotifyApart(int device, int code, const std::string& body);

std::string BytesOfNotice(const auto& part) {
  return {reinterpret_cast<const char*>(&part), sizeof(part)};
}

}  // namespace tierfs
