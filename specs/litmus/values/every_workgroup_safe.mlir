// VERDICT: safe
// RULE: Safe means safe in every workgroup.
gpu.module @litmus [#rocdl.target<chip = "gfx942">] {
  gpu.func @every_workgroup(%out: memref<?xi32, 1>) workgroup(%lds: memref<128xi32, 3>)
      kernel attributes {known_block_size = array<i32: 128, 1, 1>} {
    %c9 = arith.constant 9 : index
    %c64 = arith.constant 64 : index
    %t = gpu.thread_id x
    %v = arith.index_cast %t : index to i32
    %peer = arith.xori %t, %c64 : index
    %group = gpu.block_id x upper_bound 9
    %rare = arith.cmpi eq, %group, %c9 : index
    %from = arith.select %rare, %peer, %t : index
    memref.store %v, %lds[%t] : memref<128xi32, 3>
    %x = memref.load %lds[%from] : memref<128xi32, 3>
    memref.store %x, %out[%t] : memref<?xi32, 1>
    gpu.return
  }
}
