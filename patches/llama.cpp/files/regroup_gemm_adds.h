#pragma once

#include "openvino/pass/matcher_pass.hpp"

namespace ov {
namespace frontend {
namespace ggml {
namespace pass {

// Rewrites (gemm + a) + b as gemm + (a + b), with the operands of either Add in any order.
// The GPU plugin fuses both Adds into the GEMM as post-ops and then loses one of them.
class RegroupGemmAdds : public ov::pass::MatcherPass {
public:
    OPENVINO_MATCHER_PASS_RTTI("ov::frontend::ggml::pass::RegroupGemmAdds")
    RegroupGemmAdds();
};

}  // namespace pass
}  // namespace ggml
}  // namespace frontend
}  // namespace ov
