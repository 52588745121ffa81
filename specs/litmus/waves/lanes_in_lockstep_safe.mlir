// VERDICT: safe
// ASSUMES: no fence
// RULE: Lanes of one wave do not race, but an exchange with no fence is listed as an assumption.
gpu.module @litmus [#rocdl.target<chip = "gfx942">] {
  gpu.func @lanes_in_lockstep(%out: memref<?xi32, 1>) workgroup(%lds: memref<128xi32, 3>)
      kernel attributes {known_block_size = array<i32: 128, 1, 1>} {
    %c1 = arith.constant 1 : index
    %t = gpu.thread_id x
    %v = arith.index_cast %t : index to i32
    %neighbour = arith.xori %t, %c1 : index
    memref.store %v, %lds[%t] : memref<128xi32, 3>
    %x = memref.load %lds[%neighbour] : memref<128xi32, 3>
    memref.store %x, %out[%t] : memref<?xi32, 1>
    gpu.return
  }
}
