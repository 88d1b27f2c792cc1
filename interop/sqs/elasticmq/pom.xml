<!-- ElasticMQ's server, as jars to run. scripts/sqs-peers.sh copies them out. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>buslane</groupId>
  <artifactId>elasticmq-server</artifactId>
  <version>1</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency>
      <groupId>org.elasticmq</groupId>
      <artifactId>elasticmq-server_2.13</artifactId>
      <version>1.6.14</version>
    </dependency>
  </dependencies>
</project>
