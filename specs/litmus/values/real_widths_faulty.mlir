// VERDICT: race
// KIND: write-after-write
// RULE: Integers wrap at their real widths.
gpu.module @litmus [#rocdl.target<chip = "gfx942">] {
  gpu.func @real_widths() workgroup(%lds: memref<128xi32, 3>)
      kernel attributes {known_block_size = array<i32: 128, 1, 1>} {
    %t = gpu.thread_id x
    %v = arith.index_cast %t : index to i32
    %narrow = arith.index_castui %t : index to i6
    %at = arith.index_castui %narrow : i6 to index
    memref.store %v, %lds[%at] : memref<128xi32, 3>
    gpu.return
  }
}
