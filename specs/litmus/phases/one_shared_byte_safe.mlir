// VERDICT: safe
// RULE: One shared byte is enough for a race.
gpu.module @litmus [#rocdl.target<chip = "gfx942">] {
  gpu.func @one_shared_byte(%out: memref<?xi32, 1>) workgroup(%lds: memref<516xi8, 3>)
      kernel attributes {known_block_size = array<i32: 128, 1, 1>} {
    %c4 = arith.constant 4 : index
    %t = gpu.thread_id x
    %v = arith.index_cast %t : index to i32
    %at = arith.muli %t, %c4 : index
    %value = vector.broadcast %v : i32 to vector<1xi32>
    %bytes = vector.bitcast %value : vector<1xi32> to vector<4xi8>
    vector.store %bytes, %lds[%at] : memref<516xi8, 3>, vector<4xi8>
    %x = vector.load %lds[%at] : memref<516xi8, 3>, vector<4xi8>
    %y = vector.reduction <add>, %x : vector<4xi8> into i8
    %z = arith.extui %y : i8 to i32
    memref.store %z, %out[%t] : memref<?xi32, 1>
    gpu.return
  }
}
