; Finding and checking the weights.

define internal ptr @in.weights(ptr %frame, i64 %offset) alwaysinline {
  %weights = call ptr @frame.weights(ptr %frame)
  %at = getelementptr i8, ptr %weights, i64 %offset
  ret ptr %at
}

define internal void @check.weights.header(ptr %frame) {
  %call = call ptr @frame.call(ptr %frame)
  %weights = call ptr @call.weights(ptr %call)
  %given_size = call i64 @call.weights_size(ptr %call)
  %size = call i64 @room(ptr %weights, i64 %given_size)
  call void @frame.weights.set(ptr %frame, ptr %weights)
  %header_bytes = call i64 @HEADER_BYTES()
  %no_header = icmp ult i64 %size, %header_bytes
  call void @fail.no_weights(ptr %frame, i1 %no_header)
  %alignment = call i64 @WEIGHTS_ALIGNMENT()
  call void @check.alignment(ptr %frame, ptr @words.weights, ptr %weights, i64 %alignment)
  %failed = call i1 @failed(ptr %frame)
  br i1 %failed, label %done, label %read
read:
  %magic = call i64 @header.magic(ptr %weights)
  %own_magic = call i64 @WEIGHTS_MAGIC()
  %foreign = icmp ne i64 %magic, %own_magic
  call void @fail.no_weights(ptr %frame, i1 %foreign)
  %digest = call i64 @header.digest(ptr %weights)
  %own_digest = call i64 @WEIGHTS_DIGEST()
  %other = icmp ne i64 %digest, %own_digest
  call void @fail.other_weights(ptr %frame, i1 %other, i64 %digest, i64 %own_digest)
  %own_size = call i64 @WEIGHTS_BYTES()
  %cut = icmp ne i64 %size, %own_size
  call void @fail.weights_size(ptr %frame, i1 %cut, i64 %size, i64 %own_size)
  %version = call i64 @header.version(ptr %weights)
  %own_version = call i64 @WEIGHTS_VERSION()
  %stated_size = call i64 @header.size(ptr %weights)
  %wrong_version = icmp ne i64 %version, %own_version
  %wrong_size = icmp ne i64 %stated_size, %own_size
  %damaged = or i1 %wrong_version, %wrong_size
  call void @fail.damaged_weights(ptr %frame, i1 %damaged)
  br label %done
done:
  ret void
}

define internal void @check.weights.digest(ptr %frame) {
  %failed = call i1 @failed(ptr %frame)
  br i1 %failed, label %done, label %read
read:
  %header_bytes = call i64 @HEADER_BYTES()
  %all_bytes = call i64 @WEIGHTS_BYTES()
  %start = call ptr @in.weights(ptr %frame, i64 %header_bytes)
  %size = sub i64 %all_bytes, %header_bytes
  %digest = call i64 @xxh64(ptr %start, i64 %size)
  %own_digest = call i64 @WEIGHTS_DIGEST()
  %damaged = icmp ne i64 %digest, %own_digest
  call void @fail.damaged_weights(ptr %frame, i1 %damaged)
  br label %done
done:
  ret void
}

; ---- XXH64 with a seed of zero, for a whole number of 32-byte stripes

define internal i64 @xxh64.round(i64 %lane, i64 %word) alwaysinline {
  %spread = mul i64 %word, u0xC2B2AE3D27D4EB4F
  %sum = add i64 %lane, %spread
  %turned = call i64 @llvm.fshl.i64(i64 %sum, i64 %sum, i64 31)
  %next = mul i64 %turned, u0x9E3779B185EBCA87
  ret i64 %next
}

define internal i64 @xxh64.take(i64 %lane, ptr %stripe, i64 %index) alwaysinline {
  %at = getelementptr i64, ptr %stripe, i64 %index
  %word = load i64, ptr %at
  %next = call i64 @xxh64.round(i64 %lane, i64 %word)
  ret i64 %next
}

define internal i64 @xxh64.add(i64 %hash, i64 %lane, i64 %turn) alwaysinline {
  %turned = call i64 @llvm.fshl.i64(i64 %lane, i64 %lane, i64 %turn)
  %next = add i64 %hash, %turned
  ret i64 %next
}

define internal i64 @xxh64.merge(i64 %hash, i64 %lane) alwaysinline {
  %round = call i64 @xxh64.round(i64 0, i64 %lane)
  %mixed = xor i64 %hash, %round
  %spread = mul i64 %mixed, u0x9E3779B185EBCA87
  %next = add i64 %spread, u0x85EBCA77C2B2AE63
  ret i64 %next
}

define internal i64 @xxh64.fold(i64 %hash, i64 %shift, i64 %factor) alwaysinline {
  %high = lshr i64 %hash, %shift
  %mixed = xor i64 %hash, %high
  %next = mul i64 %mixed, %factor
  ret i64 %next
}

define internal i64 @xxh64(ptr %start, i64 %size) {
entry:
  br label %each
each:
  %offset = phi i64 [0, %entry], [%next_offset, %each]
  %a = phi i64 [u0x60EA27EEADC0B5D6, %entry], [%next_a, %each]
  %b = phi i64 [u0xC2B2AE3D27D4EB4F, %entry], [%next_b, %each]
  %c = phi i64 [0, %entry], [%next_c, %each]
  %d = phi i64 [u0x61C8864E7A143579, %entry], [%next_d, %each]
  %stripe = getelementptr i8, ptr %start, i64 %offset
  %next_a = call i64 @xxh64.take(i64 %a, ptr %stripe, i64 0)
  %next_b = call i64 @xxh64.take(i64 %b, ptr %stripe, i64 1)
  %next_c = call i64 @xxh64.take(i64 %c, ptr %stripe, i64 2)
  %next_d = call i64 @xxh64.take(i64 %d, ptr %stripe, i64 3)
  %next_offset = add i64 %offset, 32
  %more = icmp ult i64 %next_offset, %size
  br i1 %more, label %each, label %finish
finish:
  %added_a = call i64 @xxh64.add(i64 0, i64 %next_a, i64 1)
  %added_b = call i64 @xxh64.add(i64 %added_a, i64 %next_b, i64 7)
  %added_c = call i64 @xxh64.add(i64 %added_b, i64 %next_c, i64 12)
  %added_d = call i64 @xxh64.add(i64 %added_c, i64 %next_d, i64 18)
  %merged_a = call i64 @xxh64.merge(i64 %added_d, i64 %next_a)
  %merged_b = call i64 @xxh64.merge(i64 %merged_a, i64 %next_b)
  %merged_c = call i64 @xxh64.merge(i64 %merged_b, i64 %next_c)
  %merged_d = call i64 @xxh64.merge(i64 %merged_c, i64 %next_d)
  %sized = add i64 %merged_d, %size
  %once = call i64 @xxh64.fold(i64 %sized, i64 33, i64 u0xC2B2AE3D27D4EB4F)
  %twice = call i64 @xxh64.fold(i64 %once, i64 29, i64 u0x165667B19E3779F9)
  %digest = call i64 @xxh64.fold(i64 %twice, i64 32, i64 1)
  ret i64 %digest
}
