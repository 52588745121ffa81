// VERDICT: bounds
// KIND: out-of-bounds
// FLAGS: --assume 'in-bounds(table.hip:7)'
// RULE: --assume in-bounds(LOCATION) applies only to the accesses at LOCATION.
gpu.module @litmus [#rocdl.target<chip = "gfx942">] {
  gpu.func @assumption_location(%n: index, %m: index, %out: memref<?xi32, 1>) workgroup(%lds: memref<32xi32, 3>)
      kernel attributes {known_block_size = array<i32: 128, 1, 1>} {
    %t = gpu.thread_id x
    %x = memref.load %lds[%n] : memref<32xi32, 3> loc("table.hip":7:3)
    %y = memref.load %lds[%m] : memref<32xi32, 3> loc("table.hip":8:20)
    %sum = arith.addi %x, %y : i32
    memref.store %sum, %out[%t] : memref<?xi32, 1>
    gpu.return
  }
}
