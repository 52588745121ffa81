// VERDICT: safe
// RULE: Two stores of the same bytes do not conflict.
gpu.module @litmus [#rocdl.target<chip = "gfx942">] {
  gpu.func @same_value(%a: i32) workgroup(%lds: memref<128xi32, 3>)
      kernel attributes {known_block_size = array<i32: 128, 1, 1>} {
    %c0 = arith.constant 0 : index
    memref.store %a, %lds[%c0] : memref<128xi32, 3>
    gpu.return
  }
}
