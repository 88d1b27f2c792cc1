<configuration>
  <appender name="console" class="ch.qos.logback.core.ConsoleAppender">
    <encoder><pattern>%level %logger{0}: %message%n%exception{3}</pattern></encoder>
  </appender>
  <!-- One warns of the default package, and the other logs the job that fails on purpose. -->
  <logger name="org.springframework.boot.autoconfigure.AutoConfigurationPackages" level="ERROR"/>
  <logger name="io.awspring.cloud.sqs.listener.sink.AbstractMessageProcessingPipelineSink" level="OFF"/>
  <root level="WARN"><appender-ref ref="console"/></root>
</configuration>
