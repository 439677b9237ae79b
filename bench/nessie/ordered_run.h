#pragma once

#include "nessie/plan.h"

namespace rocket::bench {

/// Runs a plan that is `ordered`, and checks all that it reads. Failures are thrown.
[[nodiscard]] Figures measure_table(const Plan& plan);

}  // namespace rocket::bench
