#pragma once

#include "tiering/model/model.h"

namespace tierfs {

// Fails with the first rule that the model breaks. It looks at every node, so it is for tests.
Status CheckInvariants(const Model& model);

}  // namespace tierfs
