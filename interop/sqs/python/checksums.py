"""The MD5 digests that SDKs check, computed as Amazon's developer guide describes them."""

import hashlib


def md5_of_body(body):
    return hashlib.md5(body.encode()).hexdigest()


def md5_of_attributes(attributes):
    def sized(data):
        return len(data).to_bytes(4, "big") + data

    digest = hashlib.md5()
    for name, attribute in sorted(attributes.items()):
        digest.update(sized(name.encode()) + sized(attribute["DataType"].encode()))
        if "BinaryValue" in attribute:
            digest.update(b"\x02" + sized(attribute["BinaryValue"]))
        else:
            digest.update(b"\x01" + sized(attribute["StringValue"].encode()))
    return digest.hexdigest()
